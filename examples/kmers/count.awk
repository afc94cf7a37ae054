# Counts the words of length k in each line.
{ for (start = 1; start + k - 1 <= length($0); start++) counts[substr($0, start, k)]++ }
END { for (word in counts) print word, counts[word] }
