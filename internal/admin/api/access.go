package api

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/volclaim/volclaim/structs"
)

// MinTokenBytes is the length of the shortest token. Nothing slows down guessing, so it has to be long.
const MinTokenBytes = 16

// IsLoopback reports whether a host's name or address means this machine alone.
func IsLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

// ownNames are those under which volclaim records what it decides by itself.
var ownNames = []string{"policy", "audit", "self-fencing"}

// CheckOperator refuses a name that would not say who decided.
func CheckOperator(name string) error {
	name = strings.ToLower(strings.TrimSpace(name))
	switch {
	case name == "":
		return &Error{Reason: structs.ReasonInvalid, Message: "the operator's name is blank"}
	case len(name) > maxNameBytes || !utf8.ValidString(name):
		return &Error{Reason: structs.ReasonInvalid, Message: fmt.Sprintf("the operator's name must be at most %d bytes of UTF-8", maxNameBytes)}
	case slices.Contains(ownNames, name):
		return &Error{Reason: structs.ReasonInvalid, Message: fmt.Sprintf("%q is the name under which volclaim records its own actions, so it is no operator's", name)}
	}
	return nil
}

const maxNameBytes = 256
