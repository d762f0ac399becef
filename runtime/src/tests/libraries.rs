use super::*;

fn for_target(target: &str) -> Manifest {
    Manifest { target: target.to_owned(), ..manifest() }
}

#[test]
fn a_library_comes_back_from_its_file_and_leaves_no_other() -> Result<(), LibraryError> {
    let (folder, library) = (tempfile::tempdir()?, Library::new(vec![manifest(), for_target("better")]));
    let path = folder.path().join("two targets.einlib");
    Library::default().write(&path)?;
    library.write(&path)?;
    assert_eq!(Library::read(&path)?, library);
    assert_eq!(std::fs::read_dir(&folder)?.count(), 1);
    let missing = folder.path().join("missing/library");
    assert!(message(library.write(&missing)).starts_with(&format!("cannot write the library {}", missing.display())));
    Ok(())
}

#[test]
fn identical_code_is_stored_once() {
    let (mut rng, mut manifest) = (fastrand::Rng::with_seed(1), manifest());
    let noise: Vec<_> = (0..100_000).map(|_| rng.u8(..)).collect();
    manifest.variants.iter_mut().flat_map(|variant| &mut variant.launches).for_each(|one| one.code = noise.clone());
    assert!(Library::new(vec![manifest; 4]).to_bytes().len() < 101_000);
}

#[test]
fn every_truncation_and_every_changed_bit_is_refused() {
    let bytes = Library::new(vec![manifest()]).to_bytes();
    for position in 0..bytes.len() {
        assert!(Library::from_bytes(&bytes[..position]).is_err());
        for bit in 0..8 {
            let mut changed = bytes.clone();
            changed[position] ^= 1 << bit;
            assert!(Library::from_bytes(&changed).is_err());
        }
    }
    assert_eq!(message(Library::from_bytes(b"contraction f")), "it is not an einsmith library");
    assert!(message(Library::from_bytes(b"EINSMITH\x05\0\0\0")).contains("format version 5"));
}

#[test]
fn a_malformed_manifest_is_refused_though_its_checksum_matches() {
    let mut malformed = [(); 6].map(|()| manifest());
    malformed[0].signature.parameters.clear();
    malformed[1].signature.extents.pop();
    malformed[2].variants[0].workspace.pop();
    malformed[3].variants[0].workspace[0].bytes = (0..1001).fold(HostExpr::Units, |sum, _| sum + HostExpr::Units);
    malformed[4].signature.result_count = 0;
    malformed[5].signature.result_count = 5;
    for manifest in malformed {
        assert!(matches!(Library::from_bytes(&Library::new(vec![manifest]).to_bytes()), Err(LibraryError::Damaged(_))));
    }
}

#[test]
fn the_devices_best_target_is_loaded() {
    // SAFETY: the device runs nothing.
    let load = |targets: &[&str], name| unsafe {
        Library::new(targets.iter().copied().map(for_target).collect()).load(&Recorder::new().device(), name)
    };
    assert_eq!(load(&["other", "recorder", "better"], "gemm").unwrap().manifest().target, "better");
    assert_eq!(
        message(load(&["other"], "gemm")),
        "`gemm` was compiled for other, but recorder:0 runs better, recorder"
    );
    assert_eq!(message(load(&["other"], "gemv")), "the library has no contraction called `gemv`");
}

#[test]
fn names_stay_text_in_a_c_header() {
    let mut manifest = manifest();
    manifest.signature.name = "*/\"$(x)\n<é".to_owned();
    manifest.signature.extents[0].name = "int;".to_owned();
    let header = c_header(&Library::new(vec![manifest.clone(), manifest]));
    assert_eq!(header.matches("run__u2a__u2f__u22__u24__u28_x_u29__ua__u3c__ue9_(").count(), 1);
    assert!(header.contains("int64_t extent_int_u3b_,"));
    assert_eq!(header.matches("*/").count(), header.matches("/*").count());
}
