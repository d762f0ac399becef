//! What writing a result must leave alone.

use crate::sandbox::{PRODUCT, Sandbox, assert_mentions};
use std::os::unix::process::ExitStatusExt;

/// Each file that is not in the cache, with its checksum.
fn contents(sandbox: &Sandbox) -> String {
    sandbox.shell("find . -path ./cache -prune -o -type f -print0 | sort -z | xargs -0 cksum")
}

#[test]
fn no_output_is_written_over_an_input_or_another_output() {
    let sandbox = Sandbox::new();
    sandbox.copy_folder("examples");
    sandbox.numpy("a = np.ones((3, 3), 'f4'); np.save('a', a); np.savez('d', x=a, C=a)");
    sandbox.write(
        "w.json",
        r#"[{"name": "p", "program": "product.contraction:product", "sizes": {"m": 2, "n": 2, "k": 2}},
            {"name": "sum", "einsum": "i->", "sizes": {"i": 8}}]"#,
    );
    sandbox.shell(
        "ln -s product.contraction soft; ln product.contraction hard.npy; ln -s . here; ln -s new dangling
         ln -s d.npz link.npz; ln d.npz d.npy; ln -s soft x.launch0.o; ln -s soft x.launch1.o
         einsmith tune --merge /dev/null --tunings t.jsonl
         einsmith compile product.contraction --target simt32 --emit library -o kernels
         mkdir -p results/2_BenchmarkData; cp examples/sgemm.yaml results/2_BenchmarkData/old.yaml",
    );
    let before = contents(&sandbox);
    let (compile, run) = ("compile --target sm_80 --emit", "run product.contraction --device sim:simt32");
    let arguments = [
        format!("{compile} asm product.contraction -o product.contraction"),
        format!("{compile} ir product.contraction:product -o soft"),
        format!("{compile} object soft -o here/hard.npy"),
        format!("{compile} asm soft --tunings t.jsonl -o ./t.jsonl"),
        format!("{compile} asm soft -o cache/tunings.jsonl"),
        format!("{compile} library examples/matmul.contraction soft -o new --header product.contraction"),
        format!("{compile} library soft -o new --header here/new"),
        format!("{compile} library soft -o dangling --header new"),
        format!("{compile} object soft --schedule 'split_k(2)' -o x.o"),
        format!("{run} --out hard.npy"),
        format!("{run} --in A=a.npy --in B=a.npy --out a.npy"),
        format!("{run} --in A=d.npz:x --out link.npz:x"),
        format!("{run} --in A=d.npz:C --out d.npz"),
        format!("{run} --in A=d.npz:x --out d.npy"),
        format!("{run} --library kernels --out kernels"),
        "bench product.contraction --json soft".into(),
        "bench product.contraction --json new --plot new".into(),
        "bench --workloads w.json --json w.json".into(),
        "bench --workloads w.json --filter sum --plot soft".into(),
        "tune product.contraction --log soft".into(),
        "tune --workloads w.json --log w.json".into(),
        "tune product.contraction --tunings soft".into(),
        "tune product.contraction --tunings folder/new --log here/folder/new".into(),
        "import examples/sgemm.yaml --tunings examples/sgemm.yaml".into(),
        "tensile results/2_BenchmarkData/old.yaml results".into(),
    ];
    for arguments in arguments {
        assert_mentions(&sandbox.fails(&arguments), &["would overwrite"]);
    }
    assert_eq!(contents(&sandbox), before);
}

#[test]
fn a_stream_is_appended_to_and_a_read_only_file_is_kept() {
    let sandbox = Sandbox::new();
    let compile = "compile product.contraction --target sm_80 --emit ir -o";
    sandbox.shell(&format!("echo earlier >log; einsmith {compile} /dev/stdout >>log; cp product.contraction kept"));
    assert!(sandbox.read("log").starts_with("earlier\nkernel"));
    sandbox.shell("chmod a-w kept");
    assert_mentions(&sandbox.fails(&format!("{compile} kept")), &["kept", "read-only"]);
    assert_eq!(sandbox.read("kept"), PRODUCT);
}

/// Sends the process a signal when a file is written but not yet in its place, and gives the signal time to act.
const SIGNAL_IN_FSYNC: &str = "#include <signal.h>
#include <stdlib.h>
#include <unistd.h>
int fsync(int file) {
    struct sigaction action;
    int number = atoi(getenv(\"SIGNAL\"));
    sigaction(number, NULL, &action);
    kill(getpid(), number);
    for (int left = action.sa_handler == SIG_IGN ? 0 : 60; left > 0; left--) sleep(1);
    return 0;
}";

#[test]
fn a_signal_leaves_the_old_file_and_no_partial_one() {
    let sandbox = Sandbox::new();
    sandbox.write("signal.c", SIGNAL_IN_FSYNC);
    sandbox.write("untidy.contraction", PRODUCT.replace(" = sum", "=sum"));
    sandbox.shell("cc -shared -fPIC signal.c -o signal.so");
    let run = "run product.contraction --device cpu --out";
    sandbox.succeeds(&format!("{run} old.npz"));
    let end = |disposition: &str, signal: i32, arguments: &str| {
        let mut command = sandbox.program("env");
        command.args([disposition, "LD_PRELOAD=./signal.so", &format!("SIGNAL={signal}"), "einsmith"]);
        command.args(arguments.split(' ')).output().unwrap().status
    };
    let before = contents(&sandbox);
    for (signal, arguments) in [
        (libc::SIGINT, format!("{run} new.npy")),
        (libc::SIGTERM, format!("{run} old.npz:other")),
        (libc::SIGINT, format!("{run} new.safetensors")),
        (libc::SIGTERM, format!("{run} new.npy --size k=5")),
        (libc::SIGHUP, "fmt untidy.contraction".into()),
        (libc::SIGUSR1, "compile product.contraction --target sm_80 --emit ir -o new".into()),
    ] {
        assert_eq!(end("--default-signal", signal, &arguments).signal(), Some(signal), "{arguments}");
        assert_eq!(sandbox.shell("find . -name '.einsmith*'"), "", "{arguments}");
        assert_eq!(contents(&sandbox), before, "{arguments}");
    }
    assert!(end("--ignore-signal=HUP", libc::SIGHUP, &format!("{run} new.npy")).success());
    assert!(sandbox.path("new.npy").exists());
}
