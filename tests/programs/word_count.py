"""Prints the number of lines and the commonest words of each file in a folder."""

import re
import sys
from collections import Counter
from pathlib import Path


def main(folder: Path) -> None:
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        text = path.read_text(encoding="utf-8")
        words = Counter(re.findall(r"[a-z]{4,}", text))
        print(path.as_posix(), text.count("\n"), words.most_common(3))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
