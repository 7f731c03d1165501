package storagesim

import (
	"context"
	"fmt"
	"maps"

	"github.com/volclaim/volclaim/structs"
)

// invalidValue is the one value that no mutable parameter can be set to.
const invalidValue = "invalid"

// ModifyVolume implements [structs.Modifier].
func (s *Storage) ModifyVolume(ctx context.Context, r structs.ModifyRequest) error {
	return s.serve(ctx, structs.CallModify, pluginRequest(r.PluginRequest, r.ExternalID), func(c *call) error {
		d := s.disk(c.disk)
		if d.deleted || !knows(r.Controller, d.home) {
			return notFound("disk")
		}
		mutable := map[string]string{}
		maps.Copy(mutable, d.mutable)
		for key, value := range r.Parameters {
			if value == invalidValue {
				return fmt.Errorf("a parameter has an invalid value (%w, %w)", structs.ErrNoEffect, structs.ErrPermanent)
			}
			mutable[key] = value
		}
		d.mutable = mutable
		return nil
	})
}

// Parameters returns a disk's mutable parameters.
func (s *Storage) Parameters(d Disk) map[string]string {
	defer s.lock()()
	if books := s.disks[d]; books != nil {
		return maps.Clone(books.mutable)
	}
	return nil
}
