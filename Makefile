# The checks that a change must pass, which .ci/run makes, and the longer tests and benchmarks.

RELEASE = ac52a34
HISTORIES ?= 5000
EXTRACTED_HISTORIES ?= 1000
NODE_HISTORIES ?= 10000
LINTER ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0

.PHONY: test race lint sim nodesim bench released upgrade faults agent-faults agent-bench walk browser page-bench

# Every test, which includes the check of the exported API against api.txt.
test:
	go test ./...

# One package at a time, so that the clusters in one do not starve those in another. The
# recorded logs are replayed by one goroutine, and would take minutes under the detector.
race:
	go test -race -p 1 -timeout 30m -skip TestRecordedLogs ./...
	go test ./internal/test/levels -run TestRecordedLogs

lint:
	go mod tidy -diff
	go vet ./...
	$(LINTER) run ./...

# More seeded histories than the tests play.
sim:
	go test ./internal/sim -run TestHistories -timeout 0 -histories $(HISTORIES)
	go test ./cmd/volclaim/internal/extract -run TestSimulatedHistoriesReproduce -timeout 0 -histories $(EXTRACTED_HISTORIES)
	go test ./internal/sim -run TestLocalDisks -timeout 0 -local-histories $(HISTORIES)
	go test ./internal/admin/report -run TestAPreviewTells -timeout 0 -histories $(EXTRACTED_HISTORIES)
	go test ./watcher -run TestSeededRuns -timeout 0 -seeds 500

# More seeded histories with the real hub and agents.
nodesim:
	go test ./internal/test/nodesim -v -timeout 0 -histories $(NODE_HISTORIES)

# "make bench BENCHFLAGS=-quick" takes under a minute.
bench:
	go run ./internal/bench $(BENCHFLAGS)

# The examples and scenario files of the last release, against today's code.
released:
	.ci/released $(RELEASE)

# The manual's three commands from a stuck claim to a Go test.
walk:
	.ci/walk

# The page in a real browser, and the alert rules in Prometheus. It needs chromium,
# chromedriver and promtool on the PATH.
browser:
	go test ./cmd/volclaim/internal/browser -count 1 -browser -prometheus

# The time that each page takes at 100,000 volumes.
page-bench:
	go test ./admin -run '^$$' -bench Pages -benchtime 10x

# Servers and agents of the last release, upgraded one at a time beneath a running writer.
upgrade:
	go test ./internal/test/upgrade -count 1 -v -release $(RELEASE)

# The long forms of the fault tests on real clusters.
faults:
	go test ./internal/server/raftnode -count 1 -run SlowLink -largest
	go test ./internal/test/faulttest -count 1 -timeout 0 -rounds 10 -kills 60 -largest

# More rounds of faults on agents than the tests play.
agent-faults:
	go test ./internal/test/agenttest -v -run TestFaults -timeout 0 -rounds 5

# The time from a node that is cut off to its successor's first write, and the cost of idle agents.
agent-bench:
	go test ./internal/test/agenttest -run '^$$' -bench . -benchtime 3x -timeout 0
