//! The little that we read of a user's query: where it ends, and the LIMIT that it pages with.

use inflow_engine::schema::{VALUE_VARIABLE, WHERE_VARIABLE};

const NO_LIMIT: &str = "9223372036854775807";

/// The query without the semicolon and comments that it may end in.
pub(super) fn without_end(sql: &str) -> &str {
    let end = tokens(sql).into_iter().rev().take_while(|&token| token == ";" || is_blank(token));
    &sql[..sql.len() - end.map(str::len).sum::<usize>()]
}

/// The query without each LIMIT that applies to a variable: one that follows it, in its own
/// parentheses or in outer ones. A LIMIT in another subquery is part of what the query means.
pub(super) fn without_limit(sql: &str) -> String {
    let mut tokens = tokens(sql);
    let words: Vec<usize> = (0..tokens.len()).filter(|&at| !is_blank(tokens[at])).collect();
    // For each open parenthesis, whether a variable has been seen inside it.
    let mut filtered = vec![false];
    for (position, &at) in words.iter().enumerate() {
        let token = tokens[at];
        let ahead = |distance: usize| words.get(position + distance).copied();
        let count = match token.to_ascii_lowercase().as_str() {
            "(" => {
                filtered.push(false);
                None
            }
            ")" if filtered.len() > 1 => {
                let inner = filtered.pop() == Some(true);
                filtered.last_mut().into_iter().for_each(|outer| *outer |= inner);
                None
            }
            VALUE_VARIABLE | WHERE_VARIABLE => {
                filtered.last_mut().into_iter().for_each(|own| *own = true);
                None
            }
            "limit" if ahead(2).is_some_and(|next| tokens[next] == ",") => ahead(3),
            "limit" => ahead(1),
            "fetch" => ahead(2),
            _ => None,
        };
        if let Some(count) =
            count.filter(|&count| filtered.last() == Some(&true) && tokens[count].parse::<u64>().is_ok())
        {
            tokens[count] = NO_LIMIT;
        }
    }
    tokens.concat()
}

fn is_blank(token: &str) -> bool {
    token.trim().is_empty() || ["#", "--", "/*"].iter().any(|start| token.starts_with(start))
}

/// Words, variables, quoted text, comments and single characters, which together are the whole text.
fn tokens(mut sql: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = sql.chars().next() {
        let through = |end: &str| sql.find(end).map_or(sql.len(), |at| at + end.len());
        let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '$';
        let length = match first {
            '\'' | '"' | '`' => {
                let mut escaped = false;
                let closes = |c: char| {
                    let closes = c == first && !escaped;
                    escaped = c == '\\' && first != '`' && !escaped;
                    closes
                };
                sql[1..].find(closes).map_or(sql.len(), |at| at + 2)
            }
            '{' => through("}"),
            '#' => through("\n"),
            '-' if sql.strip_prefix("--").is_some_and(|rest| rest.starts_with(char::is_whitespace)) => through("\n"),
            '/' if sql.starts_with("/*") => through("*/"),
            _ if is_word(first) => sql.find(|c| !is_word(c)).unwrap_or(sql.len()),
            _ => first.len_utf8(),
        };
        let (token, rest) = sql.split_at(length);
        tokens.push(token);
        sql = rest;
    }
    tokens
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_is_cut() {
        assert_eq!(without_end("select ';' -- a\n, 1; -- done\n /* ; */ "), "select ';' -- a\n, 1");
    }

    #[test]
    fn only_the_paging_limit_is_lifted() {
        for sql in [
            "select * from t where u > {incremental_value} order by u LIMIT @",
            "select (select 1 limit 1), 'it\\'s limit 5' from t where u > coalesce({incremental_value}, 0) limit /* limit 3 */ 0, @",
            "with p as (select * from t where {incremental_where_cond} limit @) select *, (select é limit 1) from p -- limit 2",
            "select * from t where u > {incremental_value} order by u fetch first @ rows only",
        ] {
            assert_eq!(without_limit(&sql.replace('@', "10")), sql.replace('@', NO_LIMIT));
        }
    }
}
