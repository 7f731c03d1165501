// Package spelling finds the word that someone meant to type.
package spelling

import (
	"slices"
	"strings"
)

// maxCompared bounds the work for one pair of words.
const maxCompared = 200

// Nearest returns the candidate most like word, and whether it is so alike that
// word is probably a slip for it. Letter case does not count. Of equally near
// candidates the first wins, and with none it returns "".
func Nearest(word string, candidates []string) (nearest string, likely bool) {
	if len(candidates) == 0 {
		return "", false
	}
	fold := func(s string) string { return strings.ToLower(s[:min(len(s), maxCompared)]) }
	word = fold(word)
	distances := make([]int, len(candidates))
	for i, candidate := range candidates {
		distances[i] = distance(word, fold(candidate))
	}
	least := slices.Min(distances)
	// One slip is likely in any word, and two in a long one.
	allowed := 1
	if len(word) >= 6 {
		allowed = 2
	}
	return candidates[slices.Index(distances, least)], least <= allowed
}

// distance counts the insertions, deletions, changes and swaps from a to b.
func distance(a, b string) int {
	d := make([][]int, len(a)+1)
	for i := range d {
		d[i] = make([]int, len(b)+1)
		for j := range d[i] {
			if i == 0 || j == 0 {
				d[i][j] = i + j
				continue
			}
			d[i][j] = 1 + min(d[i-1][j], d[i][j-1], d[i-1][j-1])
			if a[i-1] == b[j-1] {
				d[i][j] = d[i-1][j-1]
			} else if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				d[i][j] = min(d[i][j], d[i-2][j-2]+1)
			}
		}
	}
	return d[len(a)][len(b)]
}
