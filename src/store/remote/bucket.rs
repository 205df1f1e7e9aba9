//! What S3 adds to HTTP: endpoints, and by way of `object_store` credentials and signatures.
//! Google's store speaks the same protocol to anonymous readers.

use std::fmt::{self, Display};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use object_store::aws::{AmazonS3Builder, AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse,
    HttpService,
};
use object_store::{ClientOptions, RetryConfig, StaticCredentialProvider};
use reqwest::header::HeaderMap;
use url::Url;

use super::redact;
use super::retry::Attempts;
use super::transport::{Fault, Refusal, client_for, root_cause, send};
use crate::error::Context;
use crate::store::{Addressing, Credentials, RemoteOptions};
use crate::{Error, Result, bail, ensure};

#[derive(PartialEq, Eq, Hash)]
pub struct Bucket {
    /// The endpoint, with the bucket's name in its host or its path.
    pub url: Url,
    scheme: &'static str,
    name: String,
    region: String,
    /// With none, the keys in the environment, if there are any.
    credentials: Option<Credentials>,
}

impl Bucket {
    pub fn s3(name: &str, options: &RemoteOptions) -> Result<Self> {
        let region = options.region.clone().or_else(|| first_set(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let region = region.unwrap_or_else(|| "us-east-1".into());
        ensure!(is_plain_name(&region), "{region:?} is not the name of a region");
        let endpoint = options.endpoint.clone();
        let endpoint = endpoint.or_else(|| first_set(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
        let url = bucket_url(
            &endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com")),
            name,
            options,
        )?;
        Ok(Self { url, scheme: "s3", name: name.into(), region, credentials: options.credentials })
    }

    pub fn gs(name: &str, options: &RemoteOptions) -> Result<Self> {
        let url = bucket_url(
            options.endpoint.as_deref().unwrap_or("https://storage.googleapis.com"),
            name,
            options,
        )?;
        Ok(Self {
            url,
            scheme: "gs",
            name: name.into(),
            region: "auto".into(),
            credentials: Some(Credentials::Anonymous),
        })
    }

    /// The headers that authorise a `GET` of this URL.
    pub async fn signature(&self, url: &Url) -> Result<HeaderMap> {
        let Some(provider) = self.credentials()? else { return Ok(HeaderMap::new()) };
        let credential = provider.get_credential().await.map_err(plain).context(|| "getting credentials")?;
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.uri_mut() = url.as_str().parse().map_err(Error::new)?;
        let signer = AwsAuthorizer::new(&credential, "s3", &self.region);
        signer.try_authorize(&mut request, None).map_err(plain).context(|| "signing the request")?;
        Ok(request.into_parts().0.headers)
    }

    fn credentials(&self) -> Result<Option<AwsCredentialProvider>> {
        static KEYS: LazyLock<Result<Option<AwsCredentialProvider>>> = LazyLock::new(keys_in_environment);
        static ROLE: LazyLock<Result<AwsCredentialProvider>> = LazyLock::new(role_of_machine);
        match self.credentials {
            None => KEYS.clone(),
            Some(Credentials::Anonymous) => Ok(None),
            Some(Credentials::Instance) => ROLE.clone().map(Some),
        }
    }
}

impl Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.name)
    }
}

fn bucket_url(endpoint: &str, name: &str, options: &RemoteOptions) -> Result<Url> {
    ensure!(is_plain_name(name), "a bucket's name has only letters, digits, dots, dashes and underscores");
    let is_plain =
        |url: &Url| matches!(url.scheme(), "http" | "https") && !endpoint.contains(['@', '?', '#']);
    let Some(mut url) = Url::parse(endpoint).ok().filter(is_plain) else {
        bail!("the endpoint {:?} is not of the form http(s)://HOST[:PORT]", redact(endpoint));
    };
    let label = format!("{}.", name.to_ascii_lowercase());
    // A bucket may well be called `data` on `data.example.org`, or `s3` on `s3.amazonaws.com`.
    let is_in_host = |host: &str| {
        host.strip_prefix(&label).is_some_and(|rest| options.addressing.is_some() || is_store(rest))
    };
    match (options.addressing, url.domain().map(String::from)) {
        (None | Some(Addressing::Virtual), Some(host)) if is_in_host(&host) => {}
        (Some(Addressing::Virtual), Some(host)) => {
            url.set_host(Some(&(label + &host))).map_err(Error::new)?
        }
        (Some(Addressing::Virtual), None) => {
            bail!("a bucket's name cannot go in an IP address, so `addressing` must be \"path\"")
        }
        _ => url.set_path(&format!("{}/{name}", url.path().trim_end_matches('/'))),
    }
    Ok(url)
}

/// Whether a host could be a store's own, as `s3.example.org` could, and is more than a domain.
fn is_store(host: &str) -> bool {
    host.matches('.').count() >= 2 || host.ends_with("localhost")
}

fn is_plain_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c))
}

fn first_set(variables: &[&str]) -> Option<String> {
    variables.iter().find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
}

fn keys_in_environment() -> Result<Option<AwsCredentialProvider>> {
    match (first_set(&["AWS_ACCESS_KEY_ID"]), first_set(&["AWS_SECRET_ACCESS_KEY"])) {
        (Some(key_id), Some(secret_key)) => {
            let credential = AwsCredential { key_id, secret_key, token: first_set(&["AWS_SESSION_TOKEN"]) };
            Ok(Some(Arc::new(StaticCredentialProvider::new(credential))))
        }
        (None, None) => Ok(None),
        _ => bail!("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be set together, or not at all"),
    }
}

/// The variables say where a container's or a pod's role is found. Its provider renews it.
fn role_of_machine() -> Result<AwsCredentialProvider> {
    let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    let builder = AmazonS3Builder::from_env().with_bucket_name("unused").with_retry(no_retries);
    Ok(builder.with_http_connector(Transport).build().map_err(plain)?.credentials().clone())
}

/// The outer layers of `object_store`'s errors quote whole URLs.
fn plain(error: object_store::Error) -> Error {
    let cause = root_cause(&error);
    cause.downcast_ref().cloned().unwrap_or_else(|| Error::new(redact(&cause.to_string())))
}

/// Gives the requests of `object_store` the same connections and retries as reads.
#[derive(Debug)]
struct Transport;

impl HttpConnector for Transport {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(Self))
    }
}

#[async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        exchange(&request).await.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))
    }
}

async fn exchange(request: &HttpRequest) -> Result<HttpResponse> {
    let url = Url::parse(&request.uri().to_string()).map_err(Error::new)?;
    let mut attempts = Attempts::at(&url);
    loop {
        if let Some(reply) = attempts.make(attempt(request, &url)).await? {
            return Ok(reply);
        }
    }
}

async fn attempt(request: &HttpRequest, url: &Url) -> Result<HttpResponse, Fault> {
    let builder = client_for(url)?.request(request.method().clone(), url.clone());
    let body = request.body().as_bytes().cloned().unwrap_or_default();
    let reply = send(builder.headers(request.headers().clone()).body(body)).await?;
    if !reply.status().is_success() {
        return Err(Refusal::read(reply).await.into());
    }
    Ok(HttpResponse::new(reply.bytes().await?.into()))
}
