# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # Variables are shared with bench/run.
# The orders in chunks of their update key, beside a first load.

expect_orders
quietly "SELECT inflow.add_stream('bench', 'orders', 'public.' || name, update_key => 'updated_at') FROM unnest('{loaded,backfilled}'::text[]) name"
for round in $(seq "$rounds"); do
    say "backfill, round $round"
    first_load unchunked public.loaded
    quietly "DROP TABLE IF EXISTS backfilled"
    timed backfill "CALL inflow.wait(inflow.backfill('public.backfilled', options => '{\"chunk_count\": 20}'))"
    check_orders loaded backfilled
done
quietly "SELECT inflow.drop_stream('public.loaded, public.backfilled', drop_target => true)"

work "Backfill in 20 chunks" backfill
against "our first load" unchunked 2
