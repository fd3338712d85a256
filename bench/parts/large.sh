# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # Variables are shared with bench/run.
# Our own work on 2 million rows and on 20 million, with ten times the changes too.

# scaled TIMES FILE: its statements on the database xTIMES, with every count of rows multiplied. The update keys span
# the same years, since rows that are dated in the future would be read on every run.
scaled() {
    sed "s/\bbench\b/x$1/; s/2000000\b/$((2000000 * $1))/; s/<= 100000\b/<= $((100000 * $1))/; s/\b30000001\b/$((30000000 / $1 + 1))/" \
        "bench/$2.mariadb.sql" | my >/dev/null
}
in_step() {
    expect_orders "x$1.orders"
    check_orders "x$1.orders"
}

for times in 1 10; do
    say "making $((2 * times)),000,000 rows"
    scaled $times orders
    my -e "GRANT SELECT ON x$times.* TO reader"
    stream=x$times.orders last=$((2000000 * times))
    quietly "SELECT inflow.add_stream('bench', '$stream', '$stream', update_key => 'updated_at')"
    for round in $(seq "$rounds"); do first_load "load_$times" "$stream"; done
    in_step $times
    quietly "VACUUM ANALYZE $stream"
    say "upkeep of $((2 * times)),000,000 rows"
    for round in $(seq "$rounds"); do
        scaled $times change
        timed "change_$times" "CALL inflow.sync('$stream')"
        wrote $((100000 * times)) $((100000 * times)) 0
    done
    rest "$stream"
    quietly "VACUUM ANALYZE $stream"
    for round in $(seq "$rounds"); do
        timed "nothing_$times" "CALL inflow.sync('$stream')"
        wrote 0 0 0
        quietly "SELECT inflow.alter_stream('$stream', '{\"deletes\": \"hard\"}')"
        my "x$times" -e "DELETE o FROM $stream o JOIN x$times.seq_$((200 * round))_to_${last}_step_20000 ON id = seq"
        timed "deletes_$times" "CALL inflow.sync('$stream')"
        wrote 0 0 $((100 * times))
        quietly "SELECT inflow.alter_stream('$stream', '{\"deletes\": null}')"
        my -e "UPDATE $stream JOIN x$times.seq_3_to_${last}_step_1000 ON id = seq SET amount = amount + 1"
        timed "whole_$times" "CALL inflow.sync('$stream', full_load => true)"
        wrote 0 $((2000 * times)) 0
    done
    in_step $times
    quietly "SELECT inflow.drop_stream('$stream', drop_target => true)"
    my -e "DROP DATABASE x$times"
done

for each in "load:first load" "change:2 million changes" "nothing:nothing new" "deletes:1,000 deletes" "whole:upsert everything"; do
    work "20 million rows, ${each#*:}" "${each%%:*}_10"
    against "a tenth of that" "${each%%:*}_1" 12
    # Up to 24 MB of rows wait for the writer, and how many do is chance.
    [ "${each%%:*}" = nothing ] || memory_under $(($(greatest "${each%%:*}_1.memory") + 24))
done
