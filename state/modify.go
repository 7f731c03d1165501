package state

import (
	"maps"

	"github.com/volclaim/volclaim/internal/core/tables"
	"github.com/volclaim/volclaim/internal/core/work"
	"github.com/volclaim/volclaim/structs"
)

func (tx *txn) modifyVolume(cmd structs.ModifyVolume) *structs.Refusal {
	v := tx.Volume(cmd.Volume.Canonical())
	if v == nil {
		return volumeNotFound(cmd.Volume)
	}
	old, r := tx.resourceOf(v)
	switch {
	case v.Status == structs.VolumeDeleting || v.Status == structs.VolumeDeregistering:
		return refuse(structs.ReasonVolumeUnavailable, "%v is %s, and cannot be modified", r.Key, v.Status)
	case v.Rollback != nil:
		return rollingBack(v, "modified")
	case !cmd.Cancel && !tx.featuresOf(r.Plugin).Modify:
		return unsupported(r.Key, "modified", r.Plugin)
	}

	wanted := map[string]string{}
	if !cmd.Cancel && !r.ModifyRefused {
		maps.Copy(wanted, r.WantedParameters)
	}
	for key, value := range cmd.Set {
		if has, known := r.MutableParameters[key]; !known || has != value {
			wanted[key] = value
		}
	}
	if maps.Equal(wanted, r.WantedParameters) {
		return nil
	}
	wantParameters(r, wanted)
	if all := r.AskedParameters(); len(all) > 0 {
		if err := (structs.ModifyVolume{Volume: cmd.Volume, Set: all}).Validate(); err != nil {
			return refuse(structs.ReasonInvalid, "%v would have too many mutable parameters: %v", r.Key, err)
		}
	}
	r.Since = tx.Now
	tx.reviewResource(old, r, tx.Now)
	return nil
}

// wantParameters replaces the change that is still to be made.
func wantParameters(r *tables.Resource, wanted map[string]string) {
	r.WantedParameters, r.MutableParameters = without(wanted, nil), without(r.MutableParameters, wanted)
	r.ModifyOutdated, r.ModifyRefused = r.Modify.Intent == tables.Up, false
	r.Modify.Retry()
}

// without returns a copy of some parameters that lacks the keys of others, or nil if that is empty.
func without(parameters, others map[string]string) map[string]string {
	rest := maps.Clone(parameters)
	for key := range others {
		delete(rest, key)
	}
	if len(rest) == 0 {
		return nil
	}
	return rest
}

// recordModify takes in the answer to a modification.
func (tx *txn) recordModify(r *tables.Resource, result *work.Result) {
	switch {
	case r.ModifyOutdated: // the call is made again at once
	case result.Outcome != work.Succeeded:
		r.ModifyRefused = result.Permanent
		r.Modify.Fail(tx.failure(r.Modify.Failure, result))
	default:
		r.MutableParameters = r.AskedParameters()
		wantParameters(r, nil)
	}
}

// forgetParameters follows a restore. They may have been changed since the backup, and to
// ask for the old ones would undo that.
func forgetParameters(r *tables.Resource) {
	r.MutableParameters = nil
	wantParameters(r, nil)
}
