//! The bodies of responses.

use std::io;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full};

pub type Body = UnsyncBoxBody<Bytes, io::Error>;

pub const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub fn whole(content_type: &'static str, body: impl Into<Bytes>) -> Response<Body> {
    typed(content_type, Full::new(body.into()).map_err(|never| match never {}).boxed_unsync())
}

pub fn typed(content_type: &'static str, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
