package action

import (
	"fmt"
	"slices"

	"github.com/volclaim/volclaim/internal/admin/api"
)

// RemoveServer describes the removal of one of the members. Its error is the refusal that it would get.
func RemoveServer(members []api.Member, id string) (Action, error) {
	a := Action{
		Label: "Remove", Title: fmt.Sprintf("Remove server %q", id),
		Vouch: fmt.Sprintf("The cluster is to do without server %q for good.", id),
		verb:  "cluster remove", operands: []string{id},
	}
	if err := checkMember(members, id); err != nil {
		return a, err
	}
	voters, live := 0, 0
	for _, m := range members {
		if m.Voter && m.ID != id {
			voters++
			if m.Live {
				live++
			}
		}
	}
	quorum := voters/2 + 1
	if live < quorum {
		return a, &api.Error{Reason: api.ReasonNoQuorum, Message: fmt.Sprintf(
			"without server %q, the cluster would need %s to answer, and has %d", id, api.Count(quorum, "voter"), live)}
	}
	a.Effect = fmt.Sprintf("That leaves %s, with %d answering. The cluster then needs %d, so it can lose %d more.",
		api.Count(voters, "voter"), live, quorum, live-quorum)
	return a, nil
}

// TransferLeadership describes the handing over of the lead to a member, or to any if id is empty.
func TransferLeadership(members []api.Member, id string) (Action, error) {
	a := Action{
		Title:  "Hand the leadership to another server",
		Effect: "Changes wait for a moment, and agents connect to the new leader. What is mounted stays mounted.",
	}
	if id != "" {
		a.Title = fmt.Sprintf("Hand the leadership to server %q", id)
		if err := checkMember(members, id); err != nil {
			return a, err
		}
	}
	canLead := func(m api.Member) bool { return m.Voter && m.Live && (m.ID == id || id == "" && !m.Leader) }
	if !slices.ContainsFunc(members, canLead) {
		return a, &api.Error{Reason: api.ReasonNoQuorum, Message: "only another voter that answers can take the leadership"}
	}
	return a, nil
}

// Backup describes the saving of the state in a file.
func Backup() Action {
	return Action{Title: "Take a backup", verb: "backup", operands: []string{"volclaim.backup"}}
}

// RecoverQuorum describes the recovery of a cluster from its survivors' directories.
func RecoverQuorum(dir string, survivors []string) Action {
	a := Action{
		Title: fmt.Sprintf("Recover the cluster from %q", dir),
		Effect: "What only the lost servers had recorded is gone, so the cluster comes back in maintenance, as from a restore. " +
			"It consists of these servers:",
		Vouch: "Every survivor is stopped, and the other servers will never return with their directories. " +
			"If they do, there are two clusters, and each may give a volume to another writer.",
		Parts: survivors,
	}
	if len(survivors) == 0 {
		a.Parts = []string{"this one alone"}
	}
	return a
}

func checkMember(members []api.Member, id string) error {
	if !slices.ContainsFunc(members, func(m api.Member) bool { return m.ID == id }) {
		return &api.Error{Reason: api.ReasonNotFound, Message: fmt.Sprintf("no member is called %.200q", id)}
	}
	return nil
}
