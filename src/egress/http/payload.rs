//! Bodies on their way through, and the proxy's own responses.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::header::{CONTENT_TYPE, EXPECT, HeaderValue};
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use tokio::runtime::Handle;
use tokio::sync::Notify;

use super::headers::PROXY_ERROR;
use crate::egress::dial::in_time;
use crate::egress::failure::Failure;
use crate::egress::relay::{Relay, Sending};
use crate::text::printable;

/// How long a server that ignores `Expect` may hold a body up. It is below what clients wait.
const CONTINUE_PATIENCE: Duration = Duration::from_millis(500);

pub(super) enum Payload {
    /// Passed on frame by frame, trailers included, as fast as the reader takes it.
    Passing(Passing),
    Text(Option<Bytes>),
}

pub(super) struct Passing {
    /// Taken only when this is dropped.
    body: Option<Incoming>,
    held_until: Option<Pin<Box<dyn Future<Output = ()> + Send>>>,
    /// The client sends all of it, whatever the answer.
    comes_unasked: bool,
    sending: Option<Sending>,
}

impl Payload {
    pub fn of_request(body: Incoming, head: &Parts, relay: &Relay) -> Self {
        let sending = (!body.is_end_stream()).then(|| relay.sending());
        let waits = head.version != hyper::Version::HTTP_2 && head.headers.contains_key(EXPECT);
        Self::passing(body, !waits, sending)
    }

    pub fn of_response(body: Incoming) -> Self {
        Self::passing(body, false, None)
    }

    fn passing(body: Incoming, comes_unasked: bool, sending: Option<Sending>) -> Self {
        Self::Passing(Passing { body: Some(body), held_until: None, comes_unasked, sending })
    }
}

impl Drop for Passing {
    fn drop(&mut self) {
        let Some((sending, runtime)) = self.sending.take().zip(Handle::try_current().ok()) else {
            return;
        };
        let unread = self.body.take_if(|body| self.comes_unasked && !body.is_end_stream());
        runtime.spawn(in_time(async move {
            // By this later turn the last bytes have been written, or their socket holds on.
            drop(sending);
            // Dropping the rest of a request resets its stream or its connection. The client then
            // loses an answer that came early, be it the server's or a refusal.
            if let Some(mut body) = unread {
                while let Some(Ok(_)) = body.frame().await {}
            }
            Ok(())
        }));
    }
}

/// Leaves the body unread until the upstream asks for it. Reading it is what sends the client its
/// own `100 Continue`.
pub(super) fn hold_until_continue(request: &mut Request<Payload>) {
    let asked = Arc::new(Notify::new());
    let tell = asked.clone();
    hyper::ext::on_informational(request, move |response| {
        if response.status() == StatusCode::CONTINUE {
            tell.notify_one();
        }
    });
    if let Payload::Passing(Passing { held_until, .. }) = request.body_mut() {
        *held_until = Some(Box::pin(async move {
            let _ = tokio::time::timeout(CONTINUE_PATIENCE, asked.notified()).await;
        }));
    }
}

impl Body for Payload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context,
    ) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        match self.get_mut() {
            Self::Passing(Passing { body, held_until, .. }) => {
                if let Some(wait) = held_until {
                    ready!(wait.as_mut().poll(context));
                    *held_until = None;
                }
                body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
            }
            Self::Text(text) => Poll::Ready(text.take().map(|text| Ok(Frame::data(text)))),
        }
    }

    fn is_end_stream(&self) -> bool {
        match self {
            Self::Passing(passing) => passing.body.as_ref().is_none_or(Body::is_end_stream),
            Self::Text(text) => text.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Passing(passing) => {
                passing.body.as_ref().map(Body::size_hint).unwrap_or_default()
            }
            Self::Text(text) => SizeHint::with_exact(text.as_ref().map_or(0, Bytes::len) as u64),
        }
    }
}

/// Asks for the jail's token. git and others send it only once they have been asked.
pub(super) fn challenge() -> Result<Response<Payload>, h2::Error> {
    let line = "this proxy needs the user name and password that are in the jail's http_proxy";
    let mut response = explain(Failure::Refused(line.into()))?;
    *response.status_mut() = StatusCode::PROXY_AUTHENTICATION_REQUIRED;
    let scheme = HeaderValue::from_static("Basic realm=\"vis-jail\"");
    response.headers_mut().insert(hyper::header::PROXY_AUTHENTICATE, scheme);
    Ok(response)
}

/// The line is in the header too, since clients do not show the body of a failed CONNECT.
pub(super) fn explain(failure: Failure) -> Result<Response<Payload>, h2::Error> {
    let (status, line) = match failure {
        Failure::TryAgain => return Err(h2::Reason::REFUSED_STREAM.into()),
        Failure::Refused(line) => (StatusCode::FORBIDDEN, line),
        Failure::Malformed(line) => (StatusCode::BAD_REQUEST, line),
        Failure::Upstream(cause) if cause.kind() == io::ErrorKind::TimedOut => {
            (StatusCode::GATEWAY_TIMEOUT, cause.to_string())
        }
        Failure::Upstream(cause) => (StatusCode::BAD_GATEWAY, cause.to_string()),
    };
    let line = format!("vis-jail: {}", printable(line));
    let ascii: String =
        line.chars().take(1024).map(|c| if c.is_ascii() { c } else { '?' }).collect();
    let mut response = Response::new(Payload::Text(Some((line + "\n").into())));
    *response.status_mut() = status;
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    headers.insert(PROXY_ERROR, ascii.try_into().expect("printable ASCII is a header value"));
    Ok(response)
}
