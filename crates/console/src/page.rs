//! The page's files, which the program holds as they are written.

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;

use crate::app::Shared;

macro_rules! files {
    ($($name:literal),* $(,)?) => { [$((concat!("/page/", $name), include_str!(concat!("../page/", $name)))),*] };
}

pub fn routes() -> Router<Shared> {
    let files = files![
        "guide/guide.js",
        "guide/source.js",
        "guide/streams.js",
        "guide/tables.js",
        "icon.svg",
        "lib/action.js",
        "lib/api.js",
        "lib/calls.js",
        "lib/dom.js",
        "lib/form.js",
        "lib/format.js",
        "lib/live.js",
        "lib/parts.js",
        "main.js",
        "style.css",
        "views/chart.js",
        "views/job.js",
        "views/jobs.js",
        "views/login.js",
        "views/overview.js",
        "views/sample.js",
        "views/sources.js",
        "views/stream-actions.js",
        "views/stream.js",
        "views/tasks.js",
    ];
    files.into_iter().chain([("/", include_str!("../page/index.html"))]).fold(Router::new(), |router, (path, text)| {
        let media_type = match path.rsplit('.').next() {
            Some("js") => "text/javascript; charset=utf-8",
            Some("css") => "text/css; charset=utf-8",
            Some("svg") => "image/svg+xml",
            _ => "text/html; charset=utf-8",
        };
        router.route(path, get(([(CONTENT_TYPE, media_type)], text)))
    })
}
