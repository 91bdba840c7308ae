# Go and make are all that is needed, with a C compiler for the race detector. Tools are pinned in tools/go.mod.

FUZZTIME ?= 30s
SOAKTIME ?= 2m
FREEZES ?= 30
BENCHFLAGS ?=
PACKAGES ?= ./...
PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

.PHONY: build demo test test-long test-bubbles test-browser test-outside lint generate fuzz mutants soak limits freezes bench dist clean

build:
	go build -o bin/ ./cmd/hearth ./examples/controlplane

demo: build
	go run ./examples/demo bin/hearth bin/controlplane

# The lint target runs go vet, which here would analyse every dependency a second time. Stack traces and race reports need no
# DWARF. The compiler and the linker collect no garbage below 1 GiB, which leaves the tests' own collector as it is.
GOTEST := go test -vet=off -timeout 20m -gcflags=all=-dwarf=false -toolexec 'env GOGC=off GOMEMLIMIT=1GiB'
# With one job for each of two cores, a test that waits would leave half of the machine idle.
JOBS = $(if $(filter 1 2,$(shell getconf _NPROCESSORS_ONLN)),-p 3)

test:
	$(GOTEST) $(JOBS) -short $(PACKAGES)

# At exit the detector waits for stray goroutines, by default for a second.
RACETEST := GORACE="atexit_sleep_ms=50 $$GORACE" $(GOTEST) -race
# What -short leaves out of these counts allocations, measures other processes, or runs a state machine on one goroutine.
RACELESS := ./bench ./fuzz/initcheck ./fuzz/limits

test-long:
	etcd=$$(go -C tools tool -n go.etcd.io/etcd/server/v3) && others=$$(go list $(PACKAGES) | grep -vxF "$$(go list $(RACELESS))") && \
		HEARTH_ETCD=$$etcd $(RACETEST) $$others
	$(RACETEST) -short $(RACELESS)
	$(GOTEST) $(RACELESS)

# The race detector confines synctest bubbles to one processor (see internal/test/bubble). Here they have all.
test-bubbles:
	tests=$$(go run ./internal/test/bubble/list) && echo "$$tests" | xargs -L 1 $(GOTEST)

# Needs chromium on PATH, or its path in HEARTH_BROWSER.
test-browser:
	HEARTH_BROWSER=$${HEARTH_BROWSER:-chromium} go test -vet=off -count=1 -run Browser ./server

# Uses the last commit as a new user would: as a dependency, and through go install.
test-outside:
	HEARTH_OUTSIDE=1 go test -count=1 -run Outside ./internal/test/repocheck

lint:
	go vet ./...
	lint=$$(go -C tools tool -n golangci-lint) && $$lint run ./...

# Rewrites the checked-in files that tests keep current.
generate:
	go test ./internal/test/repocheck -update

fuzz:
	FUZZTIME=$(FUZZTIME) fuzz/run

mutants:
	go run ./fuzz/mutants

soak:
	go run ./fuzz/soak -duration $(SOAKTIME)

limits:
	HEARTH_LIMITS=1 go test -count=1 ./fuzz/limits

# Freezes etcd's leader and PostgreSQL again and again, under connected nodes.
freezes:
	HEARTH_FREEZES=$(FREEZES) go test -count=1 -timeout 0 -run FrozenStore ./presence

bench:
	go run ./bench $(BENCHFLAGS)

dist:
	rm -rf dist
	for p in $(PLATFORMS); do \
		CGO_ENABLED=0 GOOS=$${p%/*} GOARCH=$${p#*/} go build -trimpath -ldflags='-s -w' -o dist/hearth-$${p%/*}-$${p#*/} ./cmd/hearth || exit; \
	done
	cd dist && $$(command -v sha256sum || echo shasum -a 256) hearth-* > SHA256SUMS

clean:
	rm -rf bin dist bench/out
