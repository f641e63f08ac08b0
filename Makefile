SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := build

GO ?= go
TOOLS := $(CURDIR)/.tools
export PATH := $(TOOLS)/bin:$(PATH)

# The shell reads the version from the environment, so a tag's name stays text.
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
export VERSION := $(VERSION)
BUILD = CGO_ENABLED=0 $(GO) build -trimpath -ldflags "-X main.version=$$VERSION"

PLATFORMS := linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
FUZZTIME ?= 30s

DEBIAN_PACKAGES := nginx-light haproxy dbus-daemon postgresql etcd-server etcd-client docker-registry \
	skopeo podman crun busybox-static openssl curl iproute2 iptables fish git bzip2 xz-utils zstd chromium fonts-dejavu-core knot
CONDA_PACKAGES := vault=2.0.1 consul=1.7.3 golangci-lint=2.12.2 buf=1.66.0
GO_PROGRAMS := github.com/letsencrypt/pebble/v2/cmd/pebble@v2.10.3

need = command -v $(1) >/dev/null || { echo '$(1) is missing: run `make tools`' >&2; exit 1; }

.PHONY: build check test test-vm lint tools generate dist bench pictures soak fuzz clean help

build: ## Build bin/reconcile
	$(BUILD) -o bin/reconcile ./cmd/reconcile

check: ## Run the quick tests, which need no server; for use between commits
	$(GO) test -short -parallel 8 ./...

# Most tests spend their time waiting, so more run at once than there may be cores.
# The simulation runs one step at a time, so the race detector would only slow it down.
# No other package runs beside e2e. Its certificates and leases expire in real time, and
# Chromium drops its requests whenever the docker driver's tests change the host's interfaces.
test: ## Run all tests with the race detector; those that need `make tools` skip without it
	$(GO) test -race -p 4 -parallel 8 $$($(GO) list ./... | grep -Ev '/e2e$$|/internal/sim$$')
	$(GO) test -race -parallel 8 -timeout 20m ./e2e
	$(GO) test ./engine/internal/sim

test-vm: ## Test under systemd and Docker Engine, and through power cuts, in a Debian guest; needs root once
	@bash .ci/install-debian qemu-system-x86 mmdebstrap e2fsprogs
	@bash e2e/vm/make-image "$(TOOLS)/vm"
	PATH="$$PATH:/usr/sbin" $(GO) test ./e2e/vm -image "$(TOOLS)/vm" -count 1 -timeout 2h -v $(VMFLAGS)

# The linter's cache holds the paths of the checkout that filled it, so each checkout has its own.
# With -race it reads the packages that `make test` has compiled, and does not compile them again.
lint: export GOLANGCI_LINT_CACHE := $(TOOLS)/lint-cache
lint: ## Check formatting, check types for macOS and Windows, and run golangci-lint, which includes vet
	@$(call need,golangci-lint)
	@unformatted=$$($(GO) list -e -f '{{.Dir}}' ./... | while read -r dir; do gofmt -l "$$dir"/*.go; done); \
	if [ -n "$$unformatted" ]; then printf 'run gofmt -w on:\n%s\n' "$$unformatted" >&2; exit 1; fi
	$(GO) run ./e2e/typecheck darwin/arm64 windows/amd64
	GOFLAGS="$$($(GO) env GOFLAGS) -race" golangci-lint run --allow-parallel-runners ./...

tools: ## Install the servers that tests use, the linter and buf
	@bash .ci/install-conda "$(TOOLS)" $(CONDA_PACKAGES)
	@bash .ci/install-go "$(TOOLS)" $(GO_PROGRAMS)
	@bash .ci/install-debian $(DEBIAN_PACKAGES)

generate: ## Generate the Go code of the driver protocol
	@$(call need,buf)
	cd plugins && buf generate

dist: ## Put static binaries, the systemd units and SHA256SUMS in dist/
	rm -rf dist && mkdir dist
	for platform in $(PLATFORMS); do \
		export GOOS=$${platform%/*} GOARCH=$${platform#*/}; \
		$(BUILD) -o "dist/reconcile-$$GOOS-$$GOARCH$$($(GO) env GOEXE)" ./cmd/reconcile; \
	done
	cp examples/systemd/*.service dist/
	cd dist && $(if $(shell command -v sha256sum),sha256sum,shasum -a 256) reconcile* >SHA256SUMS

bench: build ## Measure reconcile against the floor and each installed peer
	$(GO) run ./e2e/bench $(BENCHFLAGS)

pictures: ## Save a picture of each web view in bin/pictures, and renew the README's
	mkdir -p bin/pictures
	$(GO) test ./e2e -run TestWebViewFitsEachWidth -count 1 -pictures "$(CURDIR)/bin/pictures"
	cp bin/pictures/lifetimes-1200-light.png docs/ui.png

soak: ## Kill the engine and its driver at random, for up to two hours
	$(GO) test ./e2e -run TestSoak -soak -timeout 2h -v

# Left alone, Go spends most of the time shrinking each new input.
fuzz: ## Run each fuzz test for FUZZTIME (30s)
	@$(GO) test -list '^Fuzz' ./... | \
	awk '/^Fuzz/ { names[n++] = $$1 } /^ok/ { while (n) print $$2, names[--n] }' | \
	while read -r package name; do \
		echo "$$package $$name"; \
		$(GO) test "$$package" -run '^$$' -fuzz "^$$name\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1s; \
	done

clean: ## Remove bin/ and dist/
	rm -rf bin dist

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-9s %s\n", $$1, $$2 }' Makefile
