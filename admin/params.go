package admin

import (
	"cmp"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/volclaim/volclaim/internal/admin/api"
	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

const (
	defaultPageSize = 100
	maxPageSize     = 1000
	defaultWait     = time.Minute
	maxWait         = 10 * time.Minute
)

// params holds every parameter that a request can have. Names travel here and
// never in the path, where an ID such as ".." would not survive a browser.
type params struct {
	namespace, id, plugin, node, allocation, job, text, kind, why, command string

	// name is part of an ID.
	name           string
	state          structs.ClaimState
	all, unchanged bool

	labels structs.Selector

	// source is the volume that snapshots were taken of.
	source structs.VolumeKey

	stuckFor time.Duration
	paging   state.Paging

	// after is nil unless the request names an index to go on from.
	after *uint64
	wait  time.Duration
	local bool

	// asOf is the index that a decision rests on, and done the index at which one took effect.
	asOf, done uint64
}

func (q params) volume() structs.VolumeKey {
	return structs.VolumeKey{Namespace: q.namespace, ID: q.id}.Canonical()
}

// parseParams reads a request's parameters. One that is not allowed is an error,
// or a misspelt filter would pass for a list of everything.
func parseParams(r *http.Request, allowed ...string) (params, error) {
	values, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return params{}, failure(structs.ReasonInvalid, "the query is malformed: %v", err)
	}
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if !slices.Contains(allowed, name) {
			return params{}, failure(structs.ReasonInvalid, "%.64q is not a parameter here; there are %q", name, allowed)
		}
		if len(values[name]) > 1 {
			return params{}, failure(structs.ReasonInvalid, "the parameter %q is given twice", name)
		}
	}

	p := parser{values: values}
	q := params{
		namespace: values.Get("namespace"), id: values.Get("id"), plugin: values.Get("plugin"), node: values.Get("node"),
		allocation: values.Get("allocation"), job: values.Get("job"), text: values.Get("q"),
		kind: values.Get("kind"), why: values.Get("why"), command: values.Get("command"),
		stuckFor: p.duration("stuck_for"), wait: cmp.Or(p.duration("wait"), defaultWait), local: p.flag("local"),
		name: strings.TrimSpace(values.Get("name")), state: structs.ClaimState(values.Get("state")), all: p.flag("all"), unchanged: p.flag("unchanged"),
		labels: structs.Selector(strings.TrimSpace(values.Get("label"))),
		asOf:   p.number("as_of"), done: p.number("done"),
	}
	if volume := strings.TrimSpace(values.Get("volume")); volume != "" {
		q.source = api.KeyOf(volume, q.namespace)
	}
	if values.Has("after") {
		q.after = new(p.number("after"))
	}
	states := []structs.ClaimState{"", structs.ClaimWaiting, structs.ClaimStarting, structs.ClaimMounted, structs.ClaimPast}
	p.check("state", slices.Contains(states, q.state), "waiting, starting, mounted or past")
	limit := cmp.Or(p.number("limit"), defaultPageSize)
	p.check("limit", limit <= maxPageSize, "at most "+strconv.Itoa(maxPageSize))
	p.check("wait", q.wait <= maxWait, "at most "+maxWait.String())
	q.paging = state.Paging{Limit: int(limit), Token: values.Get("page")}
	return q, p.err
}

// parser keeps the first fault. An absent parameter is zero.
type parser struct {
	values url.Values
	err    error
}

func (p *parser) check(name string, ok bool, want string) {
	if !ok && p.err == nil {
		p.err = failure(structs.ReasonInvalid, "the parameter %q must be %s, and is %.64q", name, want, p.values.Get(name))
	}
}

func (p *parser) number(name string) uint64 {
	n, err := strconv.ParseUint(cmp.Or(p.values.Get(name), "0"), 10, 63)
	p.check(name, err == nil, "a whole number")
	return n
}

func (p *parser) duration(name string) time.Duration {
	d, err := time.ParseDuration(cmp.Or(p.values.Get(name), "0"))
	p.check(name, err == nil && d >= 0, "a duration, such as 30s")
	return d
}

func (p *parser) flag(name string) bool {
	on, err := strconv.ParseBool(cmp.Or(p.values.Get(name), "false"))
	p.check(name, err == nil, "true or false")
	return on
}
