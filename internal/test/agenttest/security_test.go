package agenttest

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/volclaim/volclaim/agent"
	"github.com/volclaim/volclaim/csi"
	"github.com/volclaim/volclaim/hub"
	"github.com/volclaim/volclaim/internal/agents/link"
	seam "github.com/volclaim/volclaim/internal/agents/machine"
	"github.com/volclaim/volclaim/internal/core/query"
	"github.com/volclaim/volclaim/internal/server/authority"
	"github.com/volclaim/volclaim/internal/server/role"
	"github.com/volclaim/volclaim/internal/test/csitest"
	"github.com/volclaim/volclaim/structs"
)

func (c *cluster) dial(secure *tls.Config) link.Client {
	client, err := link.NewClient(c.entrance(route{"test", port{"s0", "hub"}}), secure, seam.Machine{}.OrReal().Dial)
	require.NoError(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// greet opens a session as an agent would.
func (c *cluster) greet(client link.Client, hello link.Hello) (link.AgentStream, error) {
	stream, err := client.Session(c.ctx())
	if err != nil {
		return nil, err
	}
	_ = stream.Send(&link.FromAgent{Hello: &hello})
	_, err = stream.Recv()
	return stream, err
}

func helloOf(node string) link.Hello {
	return link.Hello{Version: link.Version, Node: node, BootID: "another boot"}
}

// standIn opens a session for a node, and answers the hub's first question with a report.
func (c *cluster) standIn(hello link.Hello, report link.Report) {
	client := c.dial(tlsFor(c.ca, nodeRole(hello.Node)))
	var stream link.AgentStream
	c.eventually("a welcome", func() bool { // the hub may have yet to notice that its server leads
		var err error
		stream, err = c.greet(client, hello)
		return err == nil
	})
	question, err := stream.Recv()
	require.NoError(c.t, err)
	result, err := json.Marshal(report)
	require.NoError(c.t, err)
	require.NoError(c.t, stream.Send(&link.FromAgent{Reply: &link.Reply{ID: question.Call.ID, Result: result}}))
}

func TestACertificateSpeaksForItsNodeAlone(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, calm)
	n1, writer := c.withWriter(machineKind{})
	stranger, err := authority.New("another", time.Hour)
	require.NoError(t, err)
	foreign, anonymous := tlsFor(stranger, nodeRole("n1")), tlsFor(c.ca, nodeRole("n1"))
	foreign.RootCAs, anonymous.Certificates = anonymous.RootCAs, nil

	for name, test := range map[string]struct {
		tls  *tls.Config
		want string
	}{
		"another node":      {tlsFor(c.ca, nodeRole("n2")), `that of node "n2", and cannot speak for node "n1"`},
		"a server":          {tlsFor(c.ca, role.Role{Kind: role.Server}), `that of a server, and cannot speak for node "n1"`},
		"another authority": {foreign, "Unavailable"},
		"no certificate":    {anonymous, "Unavailable"},
		"plaintext":         {nil, "Unavailable"},
	} {
		client := c.dial(test.tls)
		_, err := c.greet(client, helloOf("n1"))
		assert.ErrorContains(t, err, test.want, name)
		_, err = client.Mounts(c.ctx(), link.MountsQuery{Node: "n1", Allocation: "a1"})
		assert.ErrorContains(t, err, test.want, name)
	}

	answer, err := c.dial(tlsFor(c.ca, nodeRole("n2"))).Mounts(c.ctx(), link.MountsQuery{Node: "n2", Allocation: "a1"})
	require.NoError(t, err)
	assert.Equal(t, link.MountsAnswer{Never: `it is not placed on node "n2"`}, answer)

	own := c.dial(tlsFor(c.ca, nodeRole("n1")))
	_, err = c.greet(own, helloOf("n1"))
	assert.ErrorContains(t, err, "do two machines have that ID?")
	_, err = c.greet(own, link.Hello{Version: 99})
	assert.ErrorContains(t, err, "version 99 of the protocol")

	c.standIn(helloOf("n2"), link.Report{Plugins: []csi.Info{{
		Plugin: structs.Plugin{ID: csitest.Name}, Node: &structs.NodePlugin{Plugin: csitest.Name, Node: "n1", ExternalNodeID: "elsewhere"},
	}}})
	c.awaitLog("that is not its own")

	c.addVolume(structs.Volume{ID: "idle"})
	c.standIn(helloOf("n3"), link.Report{Mounts: []link.ReportedMount{{Ready: true, MountRequest: link.MountRequest{NodeRequest: structs.NodeRequest{
		Attachment: structs.Attachment{
			Volume: key("idle"), Plugin: csitest.Name, ExternalID: "idle", ExternalNodeID: "m-n3", Capability: structs.Capability{Mode: structs.SingleNodeWriter},
		},
		Allocation: "mine", TargetPath: "/x",
	}}}}})
	c.awaitConflicts("idle")
	view, _ := c.read().Volume(key("idle"))
	assert.Empty(t, view.Claims(), "outside maintenance, a report adopts nothing")

	n1.awaitReady()
	assert.True(t, writer.running())
}

func TestAnAgentTakesNoNodeForAServer(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 0, calm)
	c.configure = func(cfg *hub.Config) { cfg.TLS = tlsFor(c.ca, nodeRole("n2")) }
	c.addServer()
	c.newMachine("n1", machineKind{}).startAgent()
	c.awaitLog("not of a server")
	_, registered := c.read().Node("n1")
	assert.False(t, registered)
}

func TestPlaintextIsByChoiceOnly(t *testing.T) {
	t.Parallel()
	_, err := hub.New(hub.Config{})
	assert.ErrorContains(t, err, "set TLS, or InsecureAllowPlaintext")
	_, err = hub.New(hub.Config{TLS: new(tls.Config)})
	assert.ErrorContains(t, err, "RequireAndVerifyClientCert")

	c := newCluster(t, 0, calm)
	c.configure = func(cfg *hub.Config) { cfg.TLS, cfg.InsecureAllowPlaintext = nil, true }
	c.addServer()
	n1 := c.newMachine("n1", machineKind{})
	n1.configure = func(cfg *agent.Config) { cfg.TLS, cfg.InsecureAllowPlaintext = nil, true }
	n1.startAgent()
	n1.awaitReady()
}

func TestASlowAgentDelaysNobodyElse(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1, times{DownAfter: time.Hour, Check: calm.Check})
	c.standIn(helloOf("slow"), link.Report{}) // which never reads again
	c.awaitStatus("slow", structs.NodeReady)

	// Together the requests are far more than the connection buffers.
	request := structs.NodeRequest{Node: "slow", Epoch: query.Epoch(c.read()), TargetPath: strings.Repeat("x", 16<<10)}
	ctx, cancel := context.WithCancel(c.ctx())
	failures, h := make(chan error), c.leader().hub
	for range link.MaxCalls + 1 {
		go func() { failures <- h.Mount(ctx, request) }()
	}
	err := <-failures
	assert.ErrorContains(t, err, fmt.Sprint(link.MaxCalls, " calls under way"))
	assert.ErrorIs(t, err, structs.ErrNoEffect)

	c.withWriter(machineKind{})

	cancel()
	unsent := 0
	for range link.MaxCalls {
		if errors.Is(<-failures, structs.ErrNoEffect) {
			unsent++
		}
	}
	assert.Positive(t, unsent, "a call that never left is known to have had no effect")
	assert.Less(t, unsent, link.MaxCalls, "one that did is not")
}
