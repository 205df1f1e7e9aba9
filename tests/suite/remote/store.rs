//! Bytes and stamps from servers that are sound, odd or failing.

use std::collections::HashSet;
use std::net::TcpListener;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

use arrayfs::Result;
use arrayfs::error::ErrorKind;
use arrayfs::store::{Entry, Location, Object, Observation, RemoteOptions, Scrutiny, Shared, Store, Verdict};

use super::server::{Reply, Request, Server};
use super::{assert_mentions, noise};

fn verdict(object: &Object) -> Verdict {
    Observation::check_all(&[object.observation()], object.store()).unwrap()
}

fn store() -> Store {
    Store::new(&Shared::new(1 << 20))
}

fn at(url: &str) -> Location {
    Location::parse(url, Path::new(""), &RemoteOptions::default()).unwrap()
}

fn stat(server: &Server, path: &str) -> Result<Option<Object>> {
    store().stat(&at(&format!("{}/{path}", server.url)))
}

fn object(server: &Server) -> Object {
    stat(server, "a").unwrap().unwrap()
}

fn failure<T>(result: Result<T>) -> String {
    result.err().expect("it should fail").to_string()
}

/// A `gs://` bucket is never signed for, whatever the environment of the tests holds.
fn bucket(server: &Server, key: &str) -> Location {
    let options = RemoteOptions { endpoint: Some(server.url.clone()), ..RemoteOptions::default() };
    Location::parse(&format!("gcs://b/{key}"), Path::new(""), &options).unwrap()
}

fn without_size(request: &Request, file: &[u8], knows_suffixes: bool) -> Reply {
    let range = request.headers.get("range").and_then(|range| range["bytes=".len()..].split_once('-'));
    let (first, last) = match range {
        None => return Reply::new(200, file),
        Some(("", _)) if !knows_suffixes => return Reply::new(416, ""),
        Some(("", _)) => (file.len() - 1, file.len() - 1),
        Some((first, last)) => (first.parse().unwrap(), last.parse::<usize>().unwrap().min(file.len() - 1)),
    };
    Reply::new(206, &file[first..=last]).with("content-range", format!("bytes {first}-{last}/*"))
}

#[test]
fn encoded_bytes_are_refused_unless_they_are_decoded() {
    let server = Server::start(|request| {
        Some(Reply::ranged(request, b"abc").with("content-encoding", &request.path[1..]))
    });
    for coding in ["gzip", "br", "X-GZIP"] {
        assert_mentions(&failure(stat(&server, coding)), &["Content-Encoding"]);
    }
    assert!(store().stat(&at(&server.url).expecting(Some("gzip")).join("gzip")).unwrap().is_some());
}

#[test]
fn a_wait_that_the_server_asks_for_is_kept_within_a_limit() {
    let asked = std::sync::OnceLock::new();
    let server = Server::start(move |request| {
        let is_due = asked.get_or_init(std::time::Instant::now).elapsed().as_secs() >= 1;
        Some(if is_due && request.path == "/1" {
            Reply::whole(b"abc")
        } else {
            Reply::new(429, "").with("retry-after", &request.path[1..])
        })
    });
    assert!(stat(&server, "1").unwrap().is_some());
    assert_mentions(&failure(stat(&server, "3600")), &["429", "3600s"]);
    assert_eq!(server.requests().len(), 3);
}

#[test]
fn a_listing_that_is_not_whole_is_an_error() {
    let truncated = "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>";
    let endless = "<ListBucketResult><NextContinuationToken>t</NextContinuationToken></ListBucketResult>";
    for (page, why) in [
        (truncated, "truncated"),
        (endless, "truncated"),
        ("<html/>", "not a listing"),
        (&truncated[..49], "not a listing"),
    ] {
        let server = Server::start(move |_| Some(Reply::new(200, page)));
        assert_mentions(&failure(store().list(&bucket(&server, "a"))), &[why]);
    }
}

#[test]
fn a_key_may_have_empty_parts() {
    let server = Server::start(|request| match &*request.query {
        "" => Some(Reply::whole(b"abc")),
        _ => Some(Reply::new(
            200,
            "<ListBucketResult><Contents><Key>/a//b/ c &amp; d</Key></Contents></ListBucketResult>",
        )),
    });
    let folder = bucket(&server, "/a//b/");
    assert_eq!(store().list(&folder).unwrap()[0].name, " c & d");
    store().stat(&folder.join("c")).unwrap();
    assert_mentions(&server.requests()[0].query, &["prefix=%2Fa%2F%2Fb%2F"]);
    assert_eq!(server.requests()[1].path, "/b//a//b/c");
}

#[test]
fn odd_servers_give_the_right_bytes() {
    type Habit = fn(&Request, &[u8]) -> Reply;
    let habits: [(&str, Habit); 10] = [
        ("sound", Reply::ranged),
        ("no ranges", |_, file| Reply::whole(file)),
        ("no ranges or length", |_, file| Reply::whole(file).chunked()),
        ("no length", |request, file| Reply::ranged(request, file).chunked()),
        ("no ETag", |request, file| Reply::ranged(request, file).without("etag")),
        ("short ranges", |request, file| Reply::capped(request, file, 30_000)),
        ("no coding", |request, file| Reply::ranged(request, file).with("content-encoding", "utf-8")),
        ("mirrors", |request, file| {
            Reply::ranged(request, file)
                .with("last-modified", format!("Wed, 01 Jan 2020 00:00:0{} GMT", request.nth % 2))
        }),
        ("no size", |request, file| without_size(request, file, true)),
        ("no size or suffixes", |request, file| without_size(request, file, false)),
    ];
    for (name, habit) in habits {
        for len in [1, 1000, 300_000] {
            let file = noise(len);
            let server = Server::start(move |request| Some(habit(request, &noise(len))));
            let object = object(&server);
            let (mut front, mut back) = (vec![0; len / 3], vec![0; len / 2]);
            object
                .read_parts(&mut [((len - len / 2) as u64, &mut back), (0, &mut front)], Scrutiny::Stamp)
                .unwrap();
            assert!(file.starts_with(&front) && file.ends_with(&back), "{name}, {len} bytes");

            let mut roomy = vec![7; len + 9];
            let again = object.store().read_start(object.location(), &mut roomy).unwrap().unwrap();
            assert!(again.is_same(&object) && roomy == [file, vec![7; 9]].concat(), "{name}, {len} bytes");
            assert!(server.requests().iter().all(|request| request.method == "GET"));
        }
    }
}

#[test]
fn an_empty_object_is_there() {
    for reply in [Reply::ranged, |_: &Request, file: &[u8]| Reply::whole(file)] {
        let object = object(&Server::start(move |request| Some(reply(request, &[]))));
        assert_eq!(object.store().document(object.location(), 9).unwrap().unwrap().1, b"");
        assert_eq!(verdict(&object), Verdict::Same);
    }
}

#[test]
fn a_large_file_is_not_downloaded_for_want_of_ranges() {
    let server = Server::start(|_| Some(Reply::new(200, "start").with("content-length", "1000000000")));
    assert_mentions(&failure(object(&server).read(900_000_000, 10)), &["ignores range"]);
}

#[test]
fn other_bytes_than_were_asked_for_are_an_error() {
    let server = Server::start(|_| Some(Reply::new(206, "abc").with("content-range", "bytes 0-2/100")));
    assert_mentions(&failure(object(&server).read(50, 3)), &["0..3", "50..53"]);
}

#[test]
fn only_not_found_means_absent() {
    let server = Server::start(|request| Some(Reply::new(request.path[1..].parse().unwrap(), "")));
    assert!(stat(&server, "404").unwrap().is_none());
    for status in ["204", "400", "401", "403", "405", "410", "501"] {
        assert_mentions(&failure(stat(&server, status)), &[&format!("answered {status}")]);
    }
    assert!(server.requests().iter().all(|request| request.nth == 0), "a lasting fault was retried");
}

#[test]
fn passing_faults_are_retried_and_cut_replies_resumed() {
    let server = Server::start(|request| match request.nth {
        0 => Some(Reply::new(503, "")),
        1 => None,
        2 => Some(Reply::new(429, "")),
        3 => Some(Reply::ranged(request, &noise(1000)).cut_in_half()),
        _ => Some(Reply::ranged(request, &noise(1000))),
    });
    assert_eq!(store().document(&at(&server.url).join("a"), 1000).unwrap().unwrap().1, noise(1000));
    assert!(server.requests()[4].headers["range"].starts_with("bytes=500-"));
}

#[test]
fn a_host_that_was_never_reached_is_soon_given_up() {
    let closed = TcpListener::bind("127.0.0.2:0").unwrap().local_addr().unwrap();
    let error = failure(store().stat(&at(&format!("http://{closed}/a?hunter2"))));
    assert_mentions(&error, &["refused", "after 1s"]);
    assert!(!error.contains("hunter2"));
}

#[test]
fn a_change_is_noticed() {
    type Version = fn(&Request, u8) -> Reply;
    let versions: [Version; 3] = [
        |request, n| Reply::ranged(request, &[n; 100]),
        |request, n| Reply::ranged(request, &[0; 100][n as usize * 90..]).without("etag"),
        |request, n| {
            let date = format!("Wed, 01 Jan 2020 00:00:0{n} GMT");
            Reply::ranged(request, &[n; 100]).without("etag").with("last-modified", date)
        },
    ];
    for version in versions {
        let object = object(&Server::start(move |request| Some(version(request, (request.nth > 1).into()))));
        assert_eq!(object.read(50, 2).unwrap(), [0, 0]);
        assert_eq!(object.read(50, 2).unwrap_err().kind(), ErrorKind::Stale);
        assert_eq!(verdict(&object), Verdict::Changed);
    }
}

#[test]
fn two_versions_are_never_spliced() {
    let server = Server::start(|request| Some(Reply::ranged(request, &[request.nth as u8; 8]).cut_in_half()));
    let read = store().read_start(&at(&server.url).join("a"), &mut [0; 8]);
    assert_eq!(read.err().unwrap().kind(), ErrorKind::Changing);
}

#[test]
fn parts_are_fetched_64_at_a_time_on_shared_connections() {
    let (together, busy, peak) = (Barrier::new(64), AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen_peak = peak.clone();
    let server = Server::start(move |request| {
        if request.nth > 0 {
            seen_peak.fetch_max(busy.fetch_add(1, SeqCst) + 1, SeqCst);
            together.wait();
            busy.fetch_sub(1, SeqCst);
        }
        Some(Reply::ranged(request, &noise(320)))
    });
    let object = object(&server);
    let read = || {
        let mut bytes = vec![0; 320];
        object.read_parts(&mut (0..).zip(bytes.chunks_mut(1)).collect::<Vec<_>>(), Scrutiny::Stamp).unwrap();
        assert_eq!(bytes, noise(320));
    };
    std::thread::scope(|scope| [scope.spawn(read), scope.spawn(read)].map(|reader| reader.join().unwrap()));
    assert_eq!(peak.load(SeqCst), 64);
    assert!(server.requests().iter().map(|request| request.port).collect::<HashSet<_>>().len() < 200);
}

#[test]
fn secrets_go_to_their_own_server_alone() {
    let other = Server::start(|request| Some(Reply::new(403, format!("<Code>{request:?} hunter2</Code>"))));
    let target = format!("{}/b?hunter2", other.url);
    let first = Server::start(move |_| Some(Reply::new(302, "").with("location", &target)));
    let location =
        at(&format!("{}/a.zarr/?key=hunter2", first.url.replace("//", "//me:hunter2@"))).join("c/0 #");
    let told = format!("{location} {location:?} {}", failure(store().stat(&location)));
    assert!(told.contains("403") && !told.contains("hunter2"), "{told}");

    let (asked, passed_on) = (&first.requests()[0], &other.requests()[0].headers);
    assert_eq!((&*asked.path, &*asked.query), ("/a.zarr/c/0%20%23", "key=hunter2"));
    assert_eq!(asked.headers["authorization"], "Basic bWU6aHVudGVyMg==");
    assert!(passed_on.contains_key("range"));
    assert!(!passed_on.contains_key("referer") && !passed_on.contains_key("authorization"));
}

#[test]
fn a_redirect_to_a_slash_is_a_folder_and_a_loop_is_an_error() {
    let server = Server::start(|request| match &*request.path {
        "/a.zarr" => Some(Reply::new(301, "").with("location", "/a.zarr/")),
        "/loop" => Some(Reply::new(302, "").with("location", "/loop")),
        _ => Some(Reply::new(200, "<html>")),
    });
    assert!(stat(&server, "a.zarr").unwrap().unwrap().is_folder());
    assert_mentions(&failure(stat(&server, "loop")), &["redirects more"]);
    assert_mentions(&failure(store().list(&at(&server.url))), &["HTTP has no way to list"]);
}

#[test]
fn a_bucket_is_listed_page_by_page() {
    let server = Server::start(|request| {
        let file = |key| {
            format!(
                "<Contents><Key>{key}</Key><Size>1</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            )
        };
        let page = match request.nth {
            0 => file("a b/") + &file("a b/x%1") + "<NextContinuationToken>t</NextContinuationToken>",
            1 => return Some(Reply::new(503, "")),
            _ => "<CommonPrefixes><Prefix>a b/y/</Prefix></CommonPrefixes>".into(),
        };
        Some(Reply::new(200, format!("<ListBucketResult>{page}</ListBucketResult>")))
    });
    let mut entries = store().list(&bucket(&server, "a b")).unwrap();
    entries.sort();
    assert_eq!(
        entries,
        [("x%1", false), ("y", true)].map(|(name, is_folder)| Entry { name: name.into(), is_folder })
    );
    assert_mentions(&server.requests()[2].query, &["continuation-token=t", "prefix=a%20b%2F"]);
}

#[test]
fn a_wrong_region_or_bucket_is_named() {
    let moved = Server::start(|_| Some(Reply::new(301, "").with("x-amz-bucket-region", "eu-west-2")));
    assert_mentions(&failure(store().stat(&bucket(&moved, "a"))), &["gs://b/a", "region = \"eu-west-2\""]);
    assert_mentions(&failure(store().list(&bucket(&moved, "a"))), &["region = \"eu-west-2\""]);
    let gone = Server::start(|_| Some(Reply::new(404, "<Error><Code>NoSuchBucket</Code></Error>")));
    assert_mentions(&failure(store().stat(&bucket(&gone, "a"))), &["NoSuchBucket"]);
}

#[test]
fn bad_urls_are_refused_without_their_secrets() {
    for url in [
        "ftp://u:hunter2@h/a",
        "s3://KEY:hunter2/x@b/a",
        "s3://b/a?sig=hunter2",
        "http://h:x/a?hunter2",
        "s3://",
    ] {
        let error = failure(Location::parse(url, Path::new(""), &RemoteOptions::default()));
        assert!(!error.contains("hunter2"), "{error}");
    }
}
