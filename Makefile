# Each target does its own set-up. PG_CONFIG names the PostgreSQL to build for.
export PG_CONFIG

.PHONY: help demo test install bench lint

help:
	@scripts/setup rust
	@echo 'make demo      replicate a small shop between throw-away servers'
	@echo 'make test      run every test'
	@echo 'make install   install an optimised build [PG_CONFIG=/path/to/pg_config]'
	@echo 'make bench     measure against COPY and mysql_fdw'
	@echo 'make lint      rustfmt, clippy and shellcheck'

demo test install lint:
	@scripts/$@

bench:
	@bench/run
