# docs/development.md explains each target.

.PHONY: help demo test test-full bench lint

help:
	@echo "make demo        boot the lab and show two tenants at work"
	@echo "make test        every test but the slow ones"
	@echo "make test-full   every test"
	@echo "make bench       every benchmark, or ONLY=vn-agent|kata-routes|syncer|manager"
	@echo "make lint        rustfmt, clippy and shellcheck"

demo:
	@integration/demo

test:
	@integration/run-tests test

test-full:
	@integration/run-tests full

bench:
	@integration/run-benchmarks $(ONLY)

lint:
	cargo fmt --all --check
	integration/lint-shell
	cargo clippy --workspace --all-targets -- -D warnings
