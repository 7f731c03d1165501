package main

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestCluster(t *testing.T) {
	require.NoError(t, run(t.Context(), t.Output()))
	goleak.VerifyNone(t)
}
