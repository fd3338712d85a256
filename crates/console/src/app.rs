//! What all requests share, and the routes.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, StatusCode, Uri};
use axum::{Router, middleware};
use inflow_engine::{Code, Error};
use tower_http::CompressionLevel;
use tower_http::compression::CompressionLayer;

use crate::access::{Sessions, Throttle, guard};
use crate::database::Pool;
use crate::monitor::Health;
use crate::problem::Problem;
use crate::{Settings, api, page};

pub struct App {
    pub settings: Settings,
    pub pool: Pool,
    pub sessions: Sessions,
    pub throttle: Throttle,
    pub health: Health,
}

pub type Shared = Arc<App>;

impl App {
    pub fn router(settings: Settings) -> Router {
        let app = Arc::new(App {
            pool: Pool::new(&settings),
            sessions: Sessions::default(),
            throttle: Throttle::default(),
            health: Health::default(),
            settings,
        });
        tokio::spawn(sweep(app.clone()));
        api::routes()
            .merge(page::routes())
            .fallback(no_route)
            .method_not_allowed_fallback(no_method)
            .layer(middleware::from_fn_with_state(app.clone(), guard))
            .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
            .with_state(app)
    }
}

async fn sweep(app: Shared) {
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    loop {
        ticks.tick().await;
        let now = std::time::Instant::now();
        app.pool.sweep();
        app.sessions.sweep(now);
        app.throttle.sweep(now);
    }
}

async fn no_route(uri: Uri) -> Problem {
    let error = Error::new(Code::UNKNOWN_OBJECT, format!("there is nothing at {}", uri.path()));
    Problem::new(StatusCode::NOT_FOUND, error.hint("/api/v1/openapi.json lists the paths."))
}

async fn no_method(method: Method, uri: Uri) -> Problem {
    let error = Error::new(Code::NOT_SUPPORTED, format!("{} does not take {method}", uri.path()));
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, error.hint("The Allow header lists the methods that it takes."))
}
