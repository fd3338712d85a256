//! A running `inflow-console`, and a program's requests to it.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use reqwest::Method;
use reqwest::blocking::{ClientBuilder, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{Hub, unique};

pub struct Console {
    /// With no slash at its end.
    pub url: String,
    process: Child,
}

impl Console {
    /// That of every role that `Hub::visitor` makes.
    pub const PASSWORD: &str = "p\u{e4}ss: word";

    pub fn of<S>(hub: &Hub<S>) -> Console {
        Console::start(&format!("postgresql://127.0.0.1:{}/{}", hub.server.port, hub.database), &[])
    }

    pub fn start(database: &str, flags: &[&str]) -> Console {
        let mut process = Command::new(std::env::var_os("INFLOW_TEST_CONSOLE").unwrap())
            .args(["--database", database, "--listen", "127.0.0.1:0"])
            .args(flags)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().expect("the console did not start");
        Console { url: line.unwrap().rsplit(' ').next().unwrap().trim_end_matches('/').to_owned(), process }
    }

    pub fn stranger(&self) -> Api {
        self.client(ClientBuilder::new())
    }

    pub fn client(&self, builder: ClientBuilder) -> Api {
        Api { client: builder.no_proxy().build().unwrap(), url: self.url.clone(), login: None }
    }

    pub fn api(&self, role: &str) -> Api {
        self.stranger().login(role, Console::PASSWORD)
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

impl<S> Hub<S> {
    /// A new role with a password, which may add streams of `src` and make schemas.
    pub fn visitor(&mut self) -> String {
        let (role, database) = (unique("visitor"), self.database.clone());
        self.run(&format!(
            "CREATE ROLE {role} LOGIN PASSWORD '{}'; GRANT CREATE ON DATABASE {database} TO {role};
             GRANT USAGE ON FOREIGN SERVER src TO {role}",
            Console::PASSWORD
        ));
        role
    }
}

#[derive(Clone)]
pub struct Api {
    client: reqwest::blocking::Client,
    url: String,
    login: Option<(String, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Api {
    pub fn login(self, role: &str, password: &str) -> Api {
        Api { login: Some((role.to_owned(), password.to_owned())), ..self }
    }

    /// A path is under /api/v1 unless it begins with a slash.
    pub fn send(&self, method: Method, path: &str, finish: impl FnOnce(RequestBuilder) -> RequestBuilder) -> Reply {
        let prefix = if path.starts_with('/') { "" } else { "/api/v1/" };
        let mut request = self.client.request(method, format!("{}{prefix}{path}", self.url));
        if let Some((role, password)) = &self.login {
            request = request.basic_auth(role, Some(password));
        }
        let response = finish(request).send().unwrap();
        Reply {
            status: response.status().as_u16(),
            headers: response.headers().clone(),
            text: response.text().unwrap(),
        }
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send(Method::GET, path, |request| request)
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.send(Method::DELETE, path, |request| request)
    }

    pub fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.send(Method::POST, path, |request| {
            request.header("content-type", "application/json").body(body.to_string())
        })
    }

    pub fn patch(&self, path: &str, body: Value) -> Reply {
        self.send(Method::PATCH, path, |request| {
            request.header("content-type", "application/json").body(body.to_string())
        })
    }

    /// One field of each item of a list.
    #[track_caller]
    pub fn each(&self, path: &str, field: &str) -> Value {
        self.get(path).is(200)["items"].as_array().unwrap().iter().map(|item| item[field].clone()).collect()
    }

    /// Starts one job, and gives it once it has ended.
    #[track_caller]
    pub fn work(&self, path: &str, body: impl ToString) -> Value {
        let (id, mut job) = (self.post(path, body).is(202)["jobs"][0].clone(), Value::Null);
        super::until("the job ends", || {
            job = self.get(&format!("jobs/{id}")).is(200);
            !job["finished_at"].is_null()
        });
        job
    }
}

impl Reply {
    /// It has this status. Gives its JSON.
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.text);
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// It is a problem with this status and SQLSTATE, says these words, and has a hint.
    #[track_caller]
    pub fn fails(&self, status: u16, code: &str, words: &str) -> &Reply {
        let problem = self.is(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let says = problem["detail"].as_str().unwrap().contains(words);
        assert!(
            says && problem["status"] == status && problem["sqlstate"] == code && problem["hint"].is_string(),
            "{problem}"
        );
        self
    }
}
