# docs/development.md explains each target.

.PHONY: help demo test test-full conformance bench lint dist

help:
	@echo "make demo        boot the lab and show two tenants at work"
	@echo "make test        every test but the slow ones"
	@echo "make test-full   every test"
	@echo "make conformance Kubernetes' own tests, in tenants and on the plain cluster"
	@echo "make bench       every benchmark, or ONLY=vn-agent|kata-routes|syncer|manager|gateway"
	@echo "make lint        rustfmt, clippy, shellcheck and ruff"
	@echo "make dist        the archive of the programs and the packaged chart, in target/dist"

demo:
	@integration/demo

test:
	@integration/run-tests test

test-full:
	@integration/run-tests full

conformance:
	@integration/conformance build
	@integration/lab once integration/conformance compare '$(FOCUS)'

bench:
	@integration/run-benchmarks $(ONLY)

lint:
	cargo fmt --all --check
	integration/lint-shell
	integration/vn-agent/lint
	cargo clippy --workspace --all-targets -- -D warnings

dist:
	cargo build --release --locked --workspace --bins
	deploy/kata-guest/build-daemon release
	deploy/package "$${CARGO_TARGET_DIR:-target}/release" target/dist
