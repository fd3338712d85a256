# Each target does its own set-up. PG_CONFIG names the PostgreSQL to build for, and the console goes to PREFIX/bin.
export PG_CONFIG PREFIX

.PHONY: help demo test install bench lint

help:
	@scripts/setup rust
	@echo 'make demo      replicate a small shop between throw-away servers'
	@echo 'make test      run every test'
	@echo 'make install   install an optimised build [PG_CONFIG=/path/to/pg_config] [PREFIX=/usr/local]'
	@echo 'make bench     measure against COPY and the other ways to do it (about 90 minutes)'
	@echo 'make lint      rustfmt, clippy, shellcheck, ESLint and the TypeScript checker'

demo test install lint:
	@scripts/$@

bench:
	@bench/run
