//! One request and its response, from the client's head to the upstream's and back.

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CONNECTION, EXPECT, HOST, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::PathAndQuery;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};

use super::payload::{self, Payload};
use super::upstream::Origin;
use super::{Sequel, Session, headers, screen};
use crate::egress::failure::Failure;
use crate::egress::gate::{Attempt, Leave};
use crate::egress::hooks::{self, Filter};
use crate::egress::lock;
use crate::policy::network::Target;

impl Session {
    pub(super) async fn exchange(
        &self,
        request: Request<Incoming>,
    ) -> Result<Response<Payload>, Failure> {
        let (mut head, body) = request.into_parts();
        let body = Payload::of_request(body, &head, &self.gate.relay);
        let gate = &*self.gate;
        let named;
        let origin = match &self.origin {
            Some(origin) => origin,
            None => {
                named = screen::origin_of(gate, &head.uri)?;
                &named
            }
        };
        let (target, method, uri) = (&origin.target, head.method.clone(), head.uri.clone());
        let attempt =
            Attempt { lane: self.lane, target, request: Some((method.as_str(), uri.path())) };

        // A tunnel was admitted when it opened.
        let mut leave = if self.origin.is_none() { Some(gate.admit(attempt).await?) } else { None };
        let authority = screen::authority(gate, attempt, origin, &head)?;
        let upgrade = self.take_upgrade(origin, &mut head);
        let mut path = uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        if gate.policy.limits_requests(target) {
            let counts_as = if upgrade.is_some() { "POST" } else { method.as_str() };
            let verdict = screen::check_rules(gate, attempt, counts_as, &head)?;
            if let Some(checked) = verdict.checked_path().filter(|checked| *checked != uri.path()) {
                let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
                path = format!("{checked}{query}").try_into().map_err(Failure::malformed)?;
            }
            leave = Some(Leave::Policy(verdict));
        }
        head.uri = path.into();
        head.headers.insert(HOST, authority);
        let filtered = match gate.filter_for(target) {
            Some(filter) => {
                Some(Box::pin(self.filter_request(filter, attempt, origin, &head)).await?)
            }
            None => None,
        };

        let link = self.link_to(origin, attempt, head.version == hyper::Version::HTTP_2).await;
        if !matches!(link, Err(Failure::Refused(_))) {
            let unruled =
                || Leave::Policy(gate.policy.decide_request(target, method.as_str(), "/"));
            gate.report_allowed(attempt, &leave.unwrap_or_else(unruled));
        }
        let link = link?;
        // TRACE sends the request back, headers and all.
        if origin.tls && !method.as_str().eq_ignore_ascii_case(Method::TRACE.as_str()) {
            let unfit =
                |name| Failure::malformed(format!("the value of {name} does not fit in a header"));
            let host = head.headers.get(HOST).filter(|_| target.host.is_loopback());
            let host = host.and_then(|it| Target::parse(it.to_str().ok()?, Some(target.port)).ok());
            let hello = origin.known_as.clone().map(|name| Target::new(name, target.port));
            let sites: Vec<_> = host.into_iter().chain(hello).collect();
            gate.credentials.reveal(target, &sites, &mut head.headers).map_err(unfit)?;
        }
        let is_http1 = head.version != hyper::Version::HTTP_2;
        let mut request = Request::from_parts(head, body);
        if request.headers().contains_key(EXPECT) && !link.is_http2() {
            payload::hold_until_continue(&mut request);
        }

        gate.relay.eager.note_message();
        let mut response = self.send(link, attempt, request).await?;
        gate.relay.eager.note_message();
        // In a tunnel the client believes that it speaks to the server, and may read until that closes.
        let ends_tunnel = self.origin.is_some() && is_http1 && headers::is_the_last(&response);
        let switched_to = headers::strip_hop(response.headers_mut());
        if ends_tunnel {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        gate.credentials.conceal(target, response.headers_mut());
        if let Some((filter, request)) = filtered {
            let (status, headers) = (response.status(), response.headers().clone());
            let seen = hooks::Response { status, headers };
            Box::pin(self.consult(attempt, move || filter.response(&request, &seen))).await?;
        }
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let unasked = || std::io::Error::other("it switched protocols unasked");
            let (client, protocol) =
                upgrade.zip(switched_to).ok_or_else(|| Failure::upstream(target, unasked()))?;
            headers::set_upgrade(response.headers_mut(), protocol);
            *lock(&self.sequel) =
                Some((client, Sequel::Upgrade(hyper::upgrade::on(&mut response))));
        }
        *response.version_mut() = hyper::Version::HTTP_11;
        Ok(response.map(Payload::of_response))
    }

    /// Strips this hop's headers, and keeps an upgrade unless it would carry requests unseen.
    fn take_upgrade(&self, origin: &Origin, head: &mut Parts) -> Option<OnUpgrade> {
        // An upgrade that needs this header is one that the client can do without.
        let has_settings = head.headers.contains_key("http2-settings");
        let protocol = headers::strip_hop(&mut head.headers)?;
        let is = |name: &str, value: &HeaderValue| {
            value.as_bytes().eq_ignore_ascii_case(name.as_bytes())
        };
        let passes = match self.gate.inspects(&origin.target) {
            true => is("websocket", &protocol) && head.method == Method::GET,
            // A tunnel would pass HTTP/2 on unread anyway.
            false => self.origin.is_some() && !has_settings || !is("h2c", &protocol),
        };
        let client = head.extensions.remove::<OnUpgrade>().filter(|_| passes)?;
        headers::set_upgrade(&mut head.headers, protocol);
        Some(client)
    }

    async fn filter_request(
        &self,
        filter: &Arc<dyn Filter>,
        attempt: Attempt<'_>,
        origin: &Origin,
        head: &Parts,
    ) -> Result<(Arc<dyn Filter>, Arc<hooks::Request>), Failure> {
        let request = Arc::new(hooks::Request {
            target: origin.target.clone(),
            tls: origin.tls,
            method: head.method.clone(),
            path: head.uri.path().into(),
            query: head.uri.query().map(Into::into),
            headers: head.headers.clone(),
        });
        let (asked, seen) = (filter.clone(), request.clone());
        self.consult(attempt, move || asked.request(&seen)).await?;
        Ok((filter.clone(), request))
    }

    async fn consult(
        &self,
        attempt: Attempt<'_>,
        filter: impl FnOnce() -> Result<(), String> + Send + 'static,
    ) -> Result<(), Failure> {
        let reason = match tokio::task::spawn_blocking(filter).await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(reason)) => format!("the network filter refused it: {reason}"),
            Err(_) => "the network filter panicked".into(),
        };
        Err(self.gate.refuse(attempt, reason, None))
    }
}
