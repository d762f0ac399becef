//! Tensor files, written and read by NumPy.

use crate::sandbox::{Sandbox, assert_mentions};
use std::fs;

const INPUTS: &str = "a, b = np.arange(15.).reshape(5, 3) - 7, np.arange(12.).reshape(3, 4) / 4";

/// Writes the `.safetensors` format from its description: the header's length, the header, and the data.
const SAVE_SAFETENSORS: &str = "import json
    entry = lambda x, start: dict(dtype='F32', shape=x.shape, data_offsets=[start, start + 4 * x.size])
    header = json.dumps({'__metadata__': {'format': 'pt'}, 'layer.w': entry(a, 0), 'B': entry(b, 4 * a.size)}).encode()
    open('both.safetensors', 'wb').write(len(header).to_bytes(8, 'little') + header + np.append(a, b).astype('<f4').tobytes())";

#[test]
fn every_format_order_and_byte_order_gives_numpys_product() {
    let sandbox = Sandbox::new();
    sandbox.numpy(&format!(
        "{INPUTS}
         np.save('a', a.astype('f4')); np.save('b', b.astype('f4'))
         np.save('fortran', np.asfortranarray(a.astype('f2'))); np.save('big', b.astype('>f4'))
         np.savez_compressed('both', left=a.astype('f4'), B=b.astype('f4')); np.savez('one', a.astype('f4'))
         {SAVE_SAFETENSORS}"
    ));
    let pairs = [
        ("a.npy", "b.npy"),
        ("fortran.npy", "big.npy"),
        ("both.npz:left", "both.npz"),
        ("one.npz", "b.npy"),
        ("both.safetensors:layer.w", "both.safetensors"),
    ];
    for (number, (a, b)) in pairs.iter().enumerate() {
        let arguments = format!("run product.contraction --in A={a} --in B={b} --out c{number}.npy");
        assert_eq!(sandbox.ends_with(0, &arguments).1, "");
    }
    sandbox.numpy(&format!(
        "{INPUTS}\nassert all(np.array_equal(np.load(f'c{{n}}.npy'), a @ b) for n in range({}))",
        pairs.len()
    ));
}

#[test]
fn packed_inputs_come_from_integers_or_from_the_types_of_safetensors() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "p.contraction",
        "contraction p(W: f4e2m1[n, k], S: f8e8m0[n]) -> Y: f32[n, k] { Y[n, k] = W[n, k] * S[n] }",
    );
    sandbox.numpy(
        "import json
         pairs, powers = np.array([[0x10, 0x32, 0x54, 0x76], [0x98, 0xba, 0xdc, 0xfe]], 'u1'), np.array([128, 126], 'u1')
         np.savez('a', W=np.asfortranarray(pairs.view('i2')).astype('>i2'), S=powers, floats=[2., .5], negative=[2., -1.])
         entry = lambda dtype, shape, *offsets: dict(dtype=dtype, shape=shape, data_offsets=offsets)
         header = json.dumps(dict(W=entry('F4', [2, 8], 0, 8), S=entry('F8_E8M0', [2], 8, 10), odd=entry('F4', [2, 3], 10, 13))).encode()
         open('a.safetensors', 'wb').write(len(header).to_bytes(8, 'little') + header + pairs.tobytes() + powers.tobytes() + bytes(3))",
    );
    let run = |w: &str, s: &str| format!("run p.contraction --in W=a.{w} --in S=a.{s} --out y.npz:{w}{s}");
    for (w, s) in [("npz", "npz"), ("npz", "npz:floats"), ("safetensors", "safetensors")] {
        sandbox.ends_with(0, &run(w, s));
    }
    sandbox.numpy(
        "results, sizes = np.load('y.npz'), np.array([0, .5, 1, 1.5, 2, 3, 4, 6])
         assert len(results) == 3 and all(np.array_equal(y, [2 * sizes, -sizes / 2]) for y in results.values())",
    );
    assert_mentions(&sandbox.fails(&run("npz:floats", "npz")), &["holds f64 values", "give its codes as integers"]);
    assert_mentions(&sandbox.fails(&run("npz", "npz:negative")), &["holds -1.0", "outside the range of f8e8m0"]);
    assert_mentions(&sandbox.fails(&run("safetensors:odd", "npz")), &["rows that end inside a byte"]);
}

#[test]
fn results_are_written_in_each_format_and_narrowing_is_noted() {
    let sandbox = Sandbox::new();
    sandbox.numpy(&format!("{INPUTS}\nnp.save('a', a)"));
    let transpose = "run --einsum 'ij->ji' --dtype bf16 --in A=a.npy --out";
    assert_mentions(
        &sandbox.ends_with(0, &format!("{transpose} t.npz:key")).1,
        &["a.npy", "narrowed to bf16", "as f32"],
    );
    sandbox.succeeds(&format!("{transpose} t.safetensors"));
    sandbox.succeeds("run --einsum 'ij->ji' --in A=t.safetensors --out back.npy");
    sandbox.numpy(&format!(
        "{INPUTS}
         assert np.load('t.npz')['key'].dtype == 'f4' and np.array_equal(np.load('t.npz')['key'], a.T)
         assert b'BF16' in open('t.safetensors', 'rb').read() and np.array_equal(np.load('back.npy'), a)"
    ));
}

#[test]
fn einsum_takes_its_type_and_shape_from_the_files() {
    let sandbox = Sandbox::new();
    let types = "['>c16', 'u2', '?', 'i8']";
    sandbox.numpy(&format!(
        "[np.save(f'x{{n}}', np.arange(6).reshape(1, 2, 3).astype(t)) for n, t in enumerate({types})]"
    ));
    for number in 0..4 {
        sandbox.succeeds(&format!(
            "run --einsum '...i,...i' --in A=x{number}.npy --in B=x{number}.npy --out y{number}.npy"
        ));
    }
    sandbox.numpy(
        "pairs = [(np.einsum('...i,...i', *[np.load(f'x{n}.npy')] * 2), np.load(f'y{n}.npy')) for n in range(4)]
         assert all(np.array_equal(ours, theirs) and ours.dtype.name == theirs.dtype.name for theirs, ours in pairs)",
    );
}

#[test]
fn a_bad_file_is_named_with_what_was_found_and_what_was_expected() {
    let sandbox = Sandbox::new();
    sandbox.numpy(&format!(
        "{INPUTS}
         np.save('a', a); np.save('integers', a.astype('i4')); np.save('flat', a.ravel()); np.save('words', np.array([['x']]))
         np.savez('both', left=a, right=b)
         np.lib.format.write_array_header_1_0(open('huge.npy', 'wb'), dict(descr='<f4', fortran_order=False, shape=(1 << 40, 1 << 40)))
         {SAVE_SAFETENSORS}"
    ));
    for (from, to, missing) in
        [("a.npy", "cut.npy", 9), ("both.npz", "cut.npz", 30), ("both.safetensors", "cut.safetensors", 4)]
    {
        let whole = fs::read(sandbox.path(from)).unwrap();
        sandbox.write(to, &whole[..whole.len() - missing]);
    }
    sandbox.write("text.npy", "1,2,3\n");
    sandbox.write("text.safetensors", "1,2,3,4,5,6\n");
    for (inputs, parts) in [
        ("A=cut.npy", &["cut.npy", "truncated", "120 bytes", "111"][..]),
        ("A=cut.npz", &["cut.npz", "not a whole .npz"]),
        ("B=cut.safetensors", &["cut.safetensors", "truncated", "48 bytes", "44"]),
        ("A=text.npy", &["text.npy", "not a whole .npy"]),
        ("A=text.safetensors", &["text.safetensors", "not a whole .safetensors"]),
        ("A=huge.npy", &["huge.npy", "too large"]),
        ("A=integers.npy", &["integers.npy", "i32", "f32"]),
        ("A=words.npy", &["words.npy", "<U1"]),
        ("A=flat.npy", &["flat.npy", "[15]", "A: f32[m, k]"]),
        ("A=a.npy --in B=a.npy", &["a.npy", "`k` is 3", "`k` is 5"]),
        ("A=both.npz", &["both.npz", "`A`", "left, right"]),
        ("X=a.npy", &["`X`", "A, B"]),
        ("C=a.npy", &["`C`", "--out"]),
    ] {
        assert_mentions(&sandbox.fails(&format!("run product.contraction --in {inputs}")), parts);
    }
}

#[test]
fn overlapping_strides_take_only_a_file_that_repeats() {
    let sandbox = Sandbox::new();
    sandbox.numpy("np.save('same', np.array([[1., 2.], [1., 2.]])); np.save('other', np.array([[1., 2.], [3., 4.]]))");
    let run = "run --einsum 'ij->ij' --stride A=0,1 --check --in";
    sandbox.succeeds(&format!("{run} A=same.npy"));
    assert_mentions(&sandbox.fails(&format!("{run} A=other.npy")), &["`A` overlap", "other.npy"]);
}

#[test]
fn a_result_joins_the_other_members_of_an_npz() {
    let sandbox = Sandbox::new();
    sandbox.numpy(&format!(
        "{INPUTS}
         import zipfile
         np.savez_compressed('d', y=np.zeros(2), x=a, words=np.array(['größe']), objects=np.array([{{}}]))
         with zipfile.ZipFile('d.npz', 'a') as archive: archive.writestr('notes.txt', 'mine'); archive.comment = b'why'"
    ));
    for key in ["y", "z"] {
        sandbox.succeeds(&format!("run --einsum 'ij->ji' --in A=d.npz:x --out d.npz:{key}"));
    }
    sandbox.numpy(&format!(
        "{INPUTS}
         d = np.load('d.npz', allow_pickle=True)
         assert d.files == ['y', 'x', 'words', 'objects', 'notes.txt', 'z'] and d.zip.testzip() is None, d.files
         assert all(np.array_equal(d[key], value) for key, value in dict(x=a, y=a.T, z=a.T, words=['größe']).items())
         assert (d['objects'][0], d['notes.txt'], d.zip.comment) == ({{}}, b'mine', b'why')"
    ));
}

#[test]
fn a_result_joins_the_other_tensors_and_the_metadata_of_a_safetensors_file() {
    let sandbox = Sandbox::new();
    sandbox.numpy(&format!(
        "{INPUTS}
         import json
         np.save('a', a)
         entry = lambda dtype, shape, *offsets: dict(dtype=dtype, shape=shape, data_offsets=offsets)
         old = dict(__metadata__=dict(format='pt'), y=entry('F32', [1], 0, 4), x=entry('F32', [5, 3], 4, 64), scales=entry('F8_E8M0', [3], 64, 67))
         header = json.dumps(old).encode()
         open('d.safetensors', 'wb').write(len(header).to_bytes(8, 'little') + header + bytes(4) + a.astype('<f4').tobytes() + b'abc')"
    ));
    sandbox.succeeds("run --einsum 'ij->ji' --in A=d.safetensors:x --out d.safetensors:y");
    sandbox.succeeds("run --einsum 'ij->ji' --in A=a.npy --out d.safetensors:wide");
    sandbox.numpy(&format!(
        "{INPUTS}
         import json
         whole = open('d.safetensors', 'rb').read()
         start = 8 + int.from_bytes(whole[:8], 'little')
         header, data = json.loads(whole[8:start]), whole[start:]
         assert header.pop('__metadata__') == dict(format='pt') and start % 8 == 0
         found = {{key: (it['dtype'], it['shape'], data[slice(*it['data_offsets'])]) for key, it in header.items()}}
         f4 = lambda x: x.astype('<f4').tobytes()
         assert found == dict(x=('F32', [5, 3], f4(a)), y=('F32', [3, 5], f4(a.T)), wide=('F64', [3, 5], a.T.tobytes()), scales=('F8_E8M0', [3], b'abc'))
         assert sorted(it['data_offsets'] for it in header.values()) == [[0, 120], [120, 180], [180, 240], [240, 243]] and len(data) == 243"
    ));
    sandbox.succeeds("run --einsum 'ij->ji' --in A=d.safetensors:wide");
}

#[test]
fn runs_that_write_to_one_archive_at_once_lose_nothing() {
    let sandbox = Sandbox::new();
    let run = "einsmith run product.contraction --device cpu";
    sandbox.shell(&format!("{run}; seq 12 | xargs -P 12 -I N {run} --out all.npz:keyN"));
    sandbox.numpy("assert len(np.load('all.npz').files) == 12");
}

#[test]
fn an_archive_that_cannot_be_read_is_not_replaced() {
    let sandbox = Sandbox::new();
    let run = "run product.contraction --device cpu --out";
    for name in ["d.npz", "d.safetensors"] {
        sandbox.write(name, "");
        sandbox.succeeds(&format!("{run} {name}:first"));
        let whole = fs::read(sandbox.path(name)).unwrap();
        sandbox.write(name, &whole[..whole.len() - 30]);
        assert_mentions(&sandbox.fails(&format!("{run} {name}:second")), &[name, "not a whole"]);
        assert_eq!(fs::read(sandbox.path(name)).unwrap(), whole[..whole.len() - 30]);
    }
}

#[test]
fn data_is_rounded_to_a_narrower_type_but_not_past_its_range() {
    let sandbox = Sandbox::new();
    sandbox.numpy("np.save('near', [-450., 1e-30, 1.124, np.nan]); np.save('far', [1., -70000.])");
    for element in ["f16", "f8e4m3", "f8e5m2"] {
        let run = format!("run --einsum 'i->i' --dtype {element} --device cpu --in");
        sandbox.succeeds(&format!("{run} A=near.npy"));
        assert_mentions(&sandbox.fails(&format!("{run} A=far.npy")), &["far.npy", "-70000", "range", element]);
    }
    for value in ["465.", "np.inf"] {
        sandbox.numpy(&format!("np.save('past', [{value}])"));
        assert_mentions(&sandbox.fails("run --einsum 'i->i' --dtype f8e4m3 --device cpu --in A=past.npy"), &["range"]);
    }
}
