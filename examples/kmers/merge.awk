# Adds up the counts of each word.
{ totals[$1] += $2 }
END { for (word in totals) print word, totals[word] }
