package nodesim

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/volclaim/volclaim/state"
	"github.com/volclaim/volclaim/structs"
)

// The random histories come to these coincidences only once in thousands.

// assertSurvives plays some histories that have no other fault. It strikes the busiest machine.
func assertSurvives(t *testing.T, strike func(*world, *machine)) {
	for seed := range uint64(8) {
		struck := false
		once := func(w *world, _ *machine) {
			if !struck {
				struck = true
				strike(w, slices.MaxFunc(w.fleet(), func(a, b *machine) int { return len(a.boot.writers) - len(b.boot.writers) }))
			}
		}
		var w *world
		synctest.Test(t, func(*testing.T) { w = play(seed, []fault{{t.Name(), once}}) })
		assert.Empty(t, w.breach, "seed %d: %s", seed, w.verdict)
	}
}

func TestJournalAndRecordsBothLoseAMount(t *testing.T) { assertSurvives(t, destroyedNodeForgets) }

func TestAMountVanishesWhileTheJournalIsLost(t *testing.T) {
	assertSurvives(t, func(w *world, m *machine) {
		w.spawn(func() { mountVanishes(w, m) })
		journalIsLost(w, m)
	})
}

func TestTheJournalIsLostAcrossAReboot(t *testing.T) {
	assertSurvives(t, func(w *world, m *machine) {
		w.spawn(func() {
			defer m.powerOff()()
			destroyedNodeReturns(w, m)
		})
		journalIsLost(w, m)
	})
}

func TestAnotherAgentMountsWhatTheRecordsThenLose(t *testing.T) {
	for name, untilItDies := range map[string]func(*world, *machine){
		"while it runs": func(w *world, _ *machine) { w.sleep(40 * time.Second) },
		"after its death": func(w *world, m *machine) {
			defer m.callsLate.begin()()
			w.await(5*time.Minute, func() bool { return m.lateMounts > 0 })
		},
	} {
		t.Run(name, func(t *testing.T) {
			assertSurvives(t, func(w *world, m *machine) {
				if m.selfFences {
					return // it would be reset
				}
				m.powerOff()() // a journal is taken for whole only from its first reboot on
				w.sleep(10 * time.Second)
				backup := w.cluster.committed
				defer m.agentHeldBack.begin()()
				m.killAgent()
				second := m.launch(newAgentDir(), false)
				untilItDies(w, m)
				second.kill()
				w.restore(backup)
			})
		})
	}
}

func TestADeletionFromALostHistoryComesLate(t *testing.T) {
	for name, lastly := range map[string]func(*world, *machine, *state.Snapshot){
		"a short history": func(*world, *machine, *state.Snapshot) {},
		"one with a restore that skipped indexes": func(w *world, m *machine, _ *state.Snapshot) {
			serversForget(w, m)
			w.sleep(20 * time.Second)
		},
		"one that is lost twice": func(w *world, _ *machine, backup *state.Snapshot) {
			w.restartServers(backup, backup.Index())
			w.sleep(time.Second)
		},
	} {
		t.Run(name, func(t *testing.T) {
			assertSurvives(t, func(w *world, m *machine) {
				j, backup := w.host.jobs[0], w.cluster.committed
				w.sleep(time.Minute)
				deletion := structs.DeleteVolume{Volume: j.key(), Registered: true, Decision: decisionOn(w.records())}
				w.sleep(10 * time.Second)
				defer j.idle.begin()()
				w.awaitFree(j)
				lastly(w, m, backup)
				w.restartServers(backup, backup.Index())
				for range 300 {
					w.sleep(time.Second)
					_ = w.apply(deletion)
				}
			})
		})
	}
}

func TestTheServersGoBackToBeforeARestoreThatSkippedIndexes(t *testing.T) {
	assertSurvives(t, func(w *world, m *machine) {
		old := w.cluster.committed
		serversForget(w, m)
		w.sleep(20 * time.Second)
		w.restartServers(old, old.Index())
	})
}
