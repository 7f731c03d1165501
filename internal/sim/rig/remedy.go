package rig

import (
	"fmt"
	"slices"
	"time"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// offer is a remedy that an explanation gives.
type offer struct {
	structs.Remedy

	// subject is what waits, and obstacle what it waits for.
	subject  string
	obstacle string
}

// offers returns the remedies of every explanation. Only paging can make a query fail.
func (r *Rig) offers() []offer {
	var all []offer
	add := func(subject, obstacle string, remedies []structs.Remedy) {
		for _, remedy := range remedies {
			all = append(all, offer{remedy, subject, obstacle})
		}
	}
	addBlocker := func(subject string, b *structs.Blocker) {
		if root := b.Root(); root != nil {
			add(subject, string(root.Obstacle), root.Remedies)
		}
	}

	snap := r.Snapshot()
	claims, _ := snap.Claims(state.ClaimQuery{})
	for _, c := range claims.Items {
		addBlocker(fmt.Sprintf("the %s claim of %q on %q (generation %d)", c.State, c.Allocation, c.Volume, c.Generation), c.Blocker)
	}
	leftovers, _ := snap.Leftovers(state.Paging{})
	for _, l := range leftovers.Items {
		addBlocker(fmt.Sprintf("the leftover of %q on machine %q", l.Volume, l.ExternalNodeID), l.Blocker)
	}
	for _, p := range r.provisionings() {
		addBlocker(p.subject, p.Blocker)
	}
	findings, _ := snap.Findings(state.FindingQuery{})
	for _, f := range findings.Items {
		add(fmt.Sprintf("the finding on disk %q and machine %q", f.ExternalID, f.ExternalNodeID), string(f.Kind), f.Remedies)
	}

	// What a maintenance lists as open has remedies of its own, which come first.
	m, _ := snap.Maintenance()
	return slices.DeleteFunc(all, func(o offer) bool {
		return o.obstacle == string(structs.ObstacleMaintenance) && len(m.OpenMounts)+len(m.AwaitedNodes) > 0
	})
}

// take follows a remedy, which must be accepted. The simulated world does what it vouches for.
func (r *Rig) take(o offer) error {
	command, err := o.Command(structs.Decision{})
	if err == nil {
		r.logf("for %s: %v", o.subject, command)
		err = r.Do(command)
	}
	if err != nil {
		// No line of a scenario can expect this refusal, so it is not passed on as one.
		return fmt.Errorf("the remedy %s for %s, which waits for %s, fails: %s", o.Action, o.subject, o.obstacle, err.Error())
	}
	return nil
}

// FollowRemedy follows the nth of all remedies that are on offer, counting from
// zero and around. With none it does nothing.
func (r *Rig) FollowRemedy(n int) error {
	offers := r.offers()
	if len(offers) == 0 {
		return nil
	}
	return r.take(offers[n%len(offers)])
}

// FollowRemedies plays an operator who does nothing but follow remedies, the
// mildest first, and wait after each. It demands that each is accepted, that none
// has to be followed twice, and that no past claim is left in the end.
func (r *Rig) FollowRemedies() error {
	// The pause outlasts a call, its settle time and a backoff.
	const rounds, pause = 100, 20 * time.Minute
	var followed []offer
	for range rounds {
		if err := r.Wait(pause); err != nil {
			return err
		}
		offers := r.offers()
		if len(offers) == 0 && r.Storage.Busy() && r.checkNoPastClaim() != nil {
			continue // a first attempt is under way, and nothing is offered before it has failed
		}
		if len(offers) == 0 {
			return r.checkNoPastClaim()
		}
		next := slices.IndexFunc(offers, func(o offer) bool { return !slices.Contains(followed, o) })
		if next < 0 {
			o := offers[0]
			return fmt.Errorf("the remedy %s was followed, and %s still waits for %s", o.Action, o.subject, o.obstacle)
		}
		followed = append(followed, offers[next])
		if err := r.take(offers[next]); err != nil {
			return err
		}
	}
	return fmt.Errorf("remedies are still on offer after %d were followed", rounds)
}

func (r *Rig) checkNoPastClaim() error {
	claims, err := r.Snapshot().Claims(state.ClaimQuery{})
	for _, c := range claims.Items {
		if c.State == structs.ClaimPast {
			return fmt.Errorf("no remedy is on offer for the %v: %v", c, c.Blocker)
		}
	}
	return err
}
