//! Tasks in container images, which real tools have made.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::blind_nodes::{blind_pair, unpacked_trees};
use crate::harness::{Bench, Node, Process, Ran};
use crate::other_programs::server;
use crate::ports::reserved_port;

/// What the image's own shell prints of the image.
const DESCRIBE: &str = "echo $GREETING; cat /etc/version; ls /opt/tool /opt/replaced; test ! -e /usr/bin/env";
const DESCRIPTION: &str = "hello\nsecond\n/opt/replaced:\nnew\n\n/opt/tool:\nhard\nkept\nlink\n";

/// Makes the image `oci:layout:v1`. Its second layer changes, deletes and replaces things of the first.
fn build_image(bench: &Bench) {
    bench.sh(
        "umoci init --layout layout; umoci new --image layout:v1; umoci unpack --image layout:v1 first
         (cd first/rootfs; mkdir -p bin etc opt/tool opt/replaced opt/gone/deep var/closed
          cp /bin/busybox bin; for name in sh cat ls cp touch; do ln -s busybox bin/$name; done
          echo first >etc/version; touch opt/tool/kept opt/tool/deleted opt/replaced/old opt/gone/deep/file
          echo bytes >opt/tool/kept; ln opt/tool/kept opt/tool/hard; ln -s /etc/version opt/tool/link
          echo private >var/closed/file; chmod 640 var/closed/file; chmod 750 var/closed; mknod var/device c 1 3
          touch -h -d 2020-02-03 opt/tool/*)
         umoci repack --image layout:v1 first; umoci unpack --image layout:v1 second
         (cd second/rootfs; echo second >etc/version; rm -r opt/tool/deleted opt/gone)
         umoci repack --image layout:v1 second
         mkdir replaced; touch replaced/new; umoci insert --image layout:v1 --opaque replaced /opt/replaced
         umoci config --image layout:v1 --config.env GREETING=hello --config.env PATH=/bin",
    );
}

/// Starts a registry on loopback, and gives its address. It lets in only `ada`, with the password `lovelace`.
fn start_registry(bench: &Bench) -> (Process, String) {
    let port = reserved_port();
    let hash = bench.sh(r#"perl -e 'print crypt("lovelace", q($2b$04$) . "a" x 21 . "e")'"#);
    bench.write("users", format!("ada:{hash}\n"));
    let settings = format!(
        "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {}}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n\
         auth: {{htpasswd: {{realm: test, path: users}}}}",
        bench.path("registry").display()
    );
    bench.write("registry.yml", settings);
    (server(bench, port, "docker-registry serve registry.yml"), format!("127.0.0.1:{port}"))
}

fn describe(node: &Node, image: &str) -> Ran {
    node.script(&format!("run --image {image}"), DESCRIBE)
}

/// The time and the number of links of each file and link under a folder.
fn times_and_links(root: &Path) -> BTreeMap<PathBuf, (i64, u64)> {
    let entries = walkdir::WalkDir::new(root).into_iter().map(Result::unwrap);
    let describe = |entry: walkdir::DirEntry| {
        let found = entry.metadata().unwrap();
        (entry.path().strip_prefix(root).unwrap().into(), (found.mtime(), found.nlink()))
    };
    entries.filter(|entry| !entry.file_type().is_dir()).map(describe).collect()
}

#[test]
#[ignore = "needs root, user namespaces, busybox and umoci"]
fn an_unpacked_image_equals_what_umoci_makes() {
    let bench = Bench::new();
    build_image(&bench);
    let (owner, supplier) = blind_pair(&bench, "", "");
    assert_eq!(describe(&owner, "oci:layout:v1").ok(), DESCRIPTION);
    bench.sh("umoci unpack --rootless --image layout:v1 expected");
    let unpacked = unpacked_trees(&supplier).pop().unwrap();
    assert_eq!(bench.tree(unpacked.to_str().unwrap()), bench.tree("expected/rootfs"));
    assert_eq!(times_and_links(&unpacked), times_and_links(&bench.path("expected/rootfs")));
}

#[test]
#[ignore = "needs root, user namespaces, busybox, umoci and skopeo"]
fn a_task_in_an_image_has_its_inputs_outputs_and_software_and_cannot_change_the_image() {
    let bench = Bench::new();
    build_image(&bench);
    bench.sh("skopeo --insecure-policy copy --quiet oci:layout:v1 docker-archive:saved.tar:tool:v1; gzip -k saved.tar");
    let (owner, _supplier) = blind_pair(&bench, "", "");
    for image in ["oci:layout", "docker-archive:saved.tar", "docker-archive:saved.tar.gz:tool:v1"] {
        assert_eq!(describe(&owner, image).ok(), DESCRIPTION, "{image}");
    }
    assert_eq!(owner.troc("run --image first/rootfs -- cat /opt/tool/link").ok(), "first\n");

    bench.write("in.txt", "input\n");
    bench.write("env/bin/extra", "#!/bin/sh\necho extra");
    bench.sh("chmod +x env/bin/extra");
    let absolute = bench.path("in.txt").display().to_string();
    let words =
        format!("run --image oci:layout:v1 --env GREETING=hi --software ./env -i {absolute} -o out.txt");
    owner.script(&words, &format!("{{ cat {absolute}; echo $GREETING; extra; }} >out.txt")).ok();
    assert_eq!(bench.read("out.txt"), "input\nhi\nextra\n");
    owner.troc("run --image oci:layout:v1 -- touch /etc/version").fails(1, "Read-only");
    owner.troc("run --image oci:layout:v1 --software /usr/bin/env -- env").fails(2, "needs glibc");
    owner.troc("run --image oci:layout:v2 -- true").fails(2, "v1");
    owner.troc("run --image saved.tar -- true").fails(2, "docker-archive:");
}

#[test]
#[ignore = "needs root, user namespaces, busybox, umoci, skopeo and docker-registry"]
fn an_image_is_fetched_from_a_registry_with_the_stored_login_and_its_digest_is_pinned() {
    let bench = Bench::new();
    build_image(&bench);
    let (registry, address) = start_registry(&bench);
    let image = format!("docker://{address}/lab/tool:latest");
    let push = |format: &str| {
        bench.sh(&format!(
            "skopeo --insecure-policy copy --quiet --format {format} --dest-tls-verify=false \
             --dest-creds ada:lovelace oci:layout:v1 {image}"
        ))
    };
    push("v2s2");
    let owner = bench.founder("owner", "--slots 0");
    let troc =
        |words: &str| owner.shell(&format!("unset XDG_RUNTIME_DIR; DOCKER_CONFIG=$PWD/docker troc {words}"));
    troc(&format!("run --image {image} -- true")).fails(2, "docker login");
    bench.sh(&format!(
        "skopeo login --tls-verify=false --authfile docker/config.json -u ada -p lovelace {address}"
    ));
    troc(&format!("run --image docker://{address}/lab/tool:typo -- true")).fails(2, "no such image or tag");

    let submit =
        |name: &str| troc(&format!("submit --name {name} --image {image} -- sh -c 'echo $GREETING'"));
    submit("before").ok();
    bench.sh("umoci config --image layout:v1 --config.env GREETING=changed");
    push("oci");
    submit("after").ok();
    drop(registry);
    assert!(submit("offline").stderr.contains("as it last was"));

    let _supplier = bench.member("supplier", &owner, "");
    let printed = ["before", "after", "offline"].map(|name| owner.troc(&format!("results {name}")).ok());
    assert_eq!(printed, ["hello\n", "changed\n", "changed\n"]);
}

#[test]
#[ignore = "needs root, user namespaces, busybox, umoci and mksquashfs"]
fn a_sif_file_is_an_image_whose_scripts_set_its_variables() {
    let bench = Bench::new();
    build_image(&bench);
    bench.sh("umoci unpack --image layout:v1 whole");
    bench.write(
        "whole/rootfs/.singularity.d/env/90-environment.sh",
        "export GREETING=hello PATH=/bin LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-/own}",
    );
    bench.sh("mksquashfs whole/rootfs system -quiet");
    // A header, and one descriptor of a SquashFS that is the primary system partition.
    let mut sif = vec![0; 4096];
    sif[32..41].copy_from_slice(b"SIF_MAGIC");
    for (offset, number) in [(88, 1), (96, 128), (128, 0x4004), (132, 1), (145, 4096), (329, 1), (333, 2_u32)]
    {
        sif[offset..][..4].copy_from_slice(&number.to_le_bytes());
    }
    sif.extend(std::fs::read(bench.path("system")).unwrap());
    bench.write("tool.sif", &sif);
    bench.write("cut.sif", &sif[..5000]);
    let (owner, _supplier) = blind_pair(&bench, "", "");
    assert_eq!(describe(&owner, "tool.sif").ok(), DESCRIPTION);
    let libraries =
        owner.script("run --image tool.sif --env LD_LIBRARY_PATH=/given", "echo $LD_LIBRARY_PATH");
    assert_eq!(libraries.ok(), "/given:/own\n");
    describe(&owner, "cut.sif").fails(2, "cut short");
}

#[test]
#[ignore = "needs root, user namespaces, busybox and umoci"]
fn links_in_an_image_lead_neither_its_layers_nor_its_mounts_outside() {
    let bench = Bench::new();
    build_image(&bench);
    bench.write("outside/kept", "kept");
    let outside = bench.path("outside").display().to_string();
    bench.sh(&format!(
        "mkdir links; for name in door dev proc .troc etc; do ln -s {outside} links/$name; done
         tar -C links -cf links.tar .
         touch planted; tar -Pcf through.tar --transform 's,^,door/,' planted
         tar -Prf through.tar --transform 's,.*,door/.wh.kept,' planted
         tar -Prf through.tar --transform 's,^,../../../../../..{outside}/climbed-,' planted
         mkdir last; ln -s {outside} last/tmp; tar -C last -cf last.tar tmp
         for layer in links through last; do umoci raw add-layer --image layout:v1 $layer.tar; done"
    ));
    let before = bench.tree("outside");
    let (owner, _supplier) = bench.pair("", "");
    let printed = owner.script(
        "run --image oci:layout:v1",
        "touch /tmp/new; cat /dev/null; ls /tmp/new; cat /door/kept || echo none",
    );
    assert_eq!(printed.ok(), "/tmp/new\nnone\n");
    assert_eq!(bench.tree("outside"), before);
}

#[test]
fn a_password_that_is_typed_into_an_images_name_is_not_shown() {
    let bench = Bench::new();
    let digest = format!("@sha256:{}", "0".repeat(64));
    for name in ["127.0.0.1:1/tool", &format!("127.0.0.1:1/tool{digest}")] {
        let refused =
            bench.node("fresh").troc(&format!("run --dry-run --image docker://ada:lovelace@{name} -- true"));
        assert!(refused.code == Some(2) && !refused.stderr.contains("lovelace"), "{}", refused.stderr);
    }
}
