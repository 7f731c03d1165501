package agent

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/volclaim/volclaim/internal/agents/machine"
)

// answerTime is how long a mount may take to answer before it counts as hanging.
const answerTime = 5 * time.Second

var errNoAnswer = fmt.Errorf("it has not answered for %v", answerTime)

// probes looks at paths, which can hang for ever and cannot be cancelled. There is one look
// at a path at a time, so a mount that hangs costs one thread. The zero value is ready to use.
type probes struct{ running sync.Map } // *probe by path

type probe struct {
	began time.Time
	done  chan struct{}
}

// run returns what look does, or errNoAnswer. It does not wait for a path that is known to hang.
func (p *probes) run(ctx context.Context, path string, look func() ([]machine.Mount, error)) ([]machine.Mount, error) {
	mine := &probe{done: make(chan struct{})}
	for {
		mine.began = time.Now()
		earlier, taken := p.running.LoadOrStore(path, mine)
		if !taken {
			break
		}
		if err := earlier.(*probe).await(ctx); err != nil {
			return nil, err
		}
	}
	var found []machine.Mount
	var verdict error
	go func() {
		defer close(mine.done)
		defer p.running.Delete(path)
		found, verdict = look()
	}()
	if err := mine.await(ctx); err != nil {
		return nil, err
	}
	return found, verdict
}

func (p *probe) await(ctx context.Context) error {
	left := answerTime - time.Since(p.began)
	if left <= 0 {
		return errNoAnswer
	}
	select {
	case <-p.done:
		return nil
	case <-time.After(left):
		return errNoAnswer
	case <-ctx.Done():
		return ctx.Err()
	}
}
