SUFFIX = "from a neighbour"
