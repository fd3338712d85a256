# shellcheck shell=bash
# shellcheck disable=SC2154,SC2034 # Variables are shared with bench/run.
# A first load with one transform and one hash.

quietly "CREATE EXTENSION pgcrypto; SELECT inflow.alter_source('bench', options => '{\"hash_key\": \"k\"}');
    SELECT inflow.add_stream('bench', 'orders', 'public.unshaped', update_key => 'updated_at');
    SELECT inflow.add_stream('bench', 'orders', 'public.shaped', update_key => 'updated_at',
                             options => '{\"hash\": \"email\", \"transform\": {\"status\": \"upper(status)\"}}')"
for round in $(seq "$rounds"); do
    say "shaping, round $round"
    for table in unshaped shaped; do first_load $table public.$table; done
done
check_orders unshaped
check_orders "(SELECT id, s.customer_id, lower(s.status) AS status, s.quantity, s.amount, s.weight, u.email, s.reference, s.note, s.order_date, s.created_at, s.updated_at
               FROM shaped s JOIN unshaped u USING (id) WHERE s.status = upper(u.status) AND s.email = encode(hmac(u.email, 'k', 'sha256'), 'hex')) both_loads"
quietly "SELECT inflow.drop_stream('public.*shaped', drop_target => true)"

work "One hash and one transform" shaped
against "a plain first load" unshaped 2
