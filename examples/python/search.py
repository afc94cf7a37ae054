"""Searches for the best support vector machine on scikit-learn's digits, with each fit on the grid."""

import argparse

import joblib
import troc  # noqa: F401  (this registers joblib's backend `troc`)
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--backend", default="troc", help="joblib's backend; `loky` runs the fits here")

images, digits = load_digits(return_X_y=True)
search = GridSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [0.0001, 0.001, 0.01]}, n_jobs=-1)
with joblib.parallel_config(backend=parser.parse_args().backend):
    search.fit(images, digits)
for parameters, score in zip(
    search.cv_results_["params"], search.cv_results_["mean_test_score"], strict=True
):
    print(f"{score:.6f} {parameters}")
print("best:", search.best_params_)
