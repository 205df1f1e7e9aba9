//! What S3 adds to HTTP: endpoints, credentials, signatures and listings, the last three by way of
//! `object_store`. Google's store speaks the same protocol to anonymous readers.

use std::fmt::{self, Display};
use std::sync::{Arc, LazyLock};

use async_trait::async_trait;
use object_store::aws::{AmazonS3, AmazonS3Builder, AwsAuthorizer, AwsCredential, AwsCredentialProvider};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpRequestBody, HttpResponse,
    HttpService,
};
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};
use reqwest::header::HeaderMap;
use url::Url;

use super::redact;
use super::retry::Attempts;
use super::transport::{Fault, Refusal, client_for, root_cause, send};
use crate::error::Context;
use crate::store::{Entry, RemoteOptions};
use crate::{Error, Result, bail, ensure, err};

#[derive(PartialEq, Eq, Hash)]
pub struct Bucket {
    /// The endpoint, followed by the bucket's name.
    pub url: Url,
    scheme: &'static str,
    name: String,
    region: String,
    access: Access,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Access {
    Anonymous,
    /// The keys in the environment, if there are any.
    Keys,
    InstanceRole,
}

impl Bucket {
    pub fn s3(name: &str, options: &RemoteOptions) -> Result<Self> {
        let region = options.region.clone().or_else(|| first_set(&["AWS_REGION", "AWS_DEFAULT_REGION"]));
        let region = region.unwrap_or_else(|| "us-east-1".into());
        ensure!(is_plain_name(&region), "{region:?} is not the name of a region");
        let endpoint = options.endpoint.clone();
        let endpoint = endpoint.or_else(|| first_set(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]));
        let url =
            bucket_url(&endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com")), name)?;
        let access = if options.instance_credentials { Access::InstanceRole } else { Access::Keys };
        Ok(Self { url, scheme: "s3", name: name.into(), region, access })
    }

    pub fn gs(name: &str, options: &RemoteOptions) -> Result<Self> {
        let url = bucket_url(options.endpoint.as_deref().unwrap_or("https://storage.googleapis.com"), name)?;
        Ok(Self { url, scheme: "gs", name: name.into(), region: "auto".into(), access: Access::Anonymous })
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

    pub async fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let endpoint = self.url.as_str().strip_suffix(&self.name).unwrap_or_default();
        let builder = AmazonS3Builder::new().with_endpoint(endpoint).with_region(&self.region);
        let builder = match self.credentials()? {
            Some(provider) => builder.with_credentials(provider),
            None => builder.with_skip_signature(true),
        };
        let folder = Path::parse(folder).map_err(Error::new)?;
        let listing = build(builder, &self.name)?.list_with_delimiter(Some(&folder)).await.map_err(plain)?;
        let folders = listing.common_prefixes.iter().map(|path| (path, true));
        let files = listing.objects.iter().map(|object| (&object.location, false));
        // Some tools mark a folder with an empty object of its own name.
        let entries = folders.chain(files).filter(|(path, _)| **path != folder);
        Ok(entries
            .filter_map(|(path, is_folder)| Some(Entry { name: path.filename()?.into(), is_folder }))
            .collect())
    }

    fn credentials(&self) -> Result<Option<AwsCredentialProvider>> {
        static KEYS: LazyLock<Result<Option<AwsCredentialProvider>>> = LazyLock::new(keys_in_environment);
        // The variables say where a container's or a pod's role is found. Its provider renews it.
        static ROLE: LazyLock<Result<AwsCredentialProvider>> =
            LazyLock::new(|| Ok(build(AmazonS3Builder::from_env(), "unused")?.credentials().clone()));
        match self.access {
            Access::Anonymous => Ok(None),
            Access::Keys => KEYS.clone(),
            Access::InstanceRole => ROLE.clone().map(Some),
        }
    }
}

impl Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}://{}", self.scheme, self.name)
    }
}

fn bucket_url(endpoint: &str, name: &str) -> Result<Url> {
    ensure!(is_plain_name(name), "a bucket's name has only letters, digits, dots, dashes and underscores");
    let url = Url::parse(&format!("{}/{name}", endpoint.trim_end_matches('/'))).ok();
    let url =
        url.filter(|url| matches!(url.scheme(), "http" | "https") && !endpoint.contains(['@', '?', '#']));
    url.ok_or_else(|| err!("the endpoint {:?} is not of the form http(s)://HOST[:PORT]", redact(endpoint)))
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

fn build(builder: AmazonS3Builder, name: &str) -> Result<AmazonS3> {
    let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    builder
        .with_bucket_name(name)
        .with_retry(no_retries)
        .with_http_connector(Transport)
        .build()
        .map_err(plain)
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
