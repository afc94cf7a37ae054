//! What a program, a library or a script says that it needs.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use bstr::ByteSlice;
use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{Endianness, ReadCache};
use serde::{Deserialize, Serialize};
use troc_cache::internal::{FileVersion, Links, Memo, key_of};
use troc_model::Text;
use troc_model::internal::Glibc;

/// Linux reads no more of a script's first line.
const FIRST_LINE_BYTES: u64 = 256;
/// The version that brought `GLIBC_ABI_DT_RELR`, which has no number in its name.
const GLIBC_WITH_RELR: Glibc = Glibc { major: 2, minor: 36 };

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Executable {
    /// A 64-bit program or shared library.
    Binary(Binary),
    /// A script, with the words after its `#!`.
    Script(Vec<Text>),
    Other,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Binary {
    pub(crate) arch: String,
    /// The dynamic loader, which a static program and a library do not have.
    pub(crate) loader: Option<Text>,
    /// The names of the shared libraries that it loads at its start.
    pub(crate) needed: Vec<Text>,
    /// The folders that are searched before `LD_LIBRARY_PATH`, also for the libraries that this one loads.
    pub(crate) rpath: Vec<Text>,
    /// The folders that are searched after `LD_LIBRARY_PATH`. With any of these, `rpath` does not count.
    pub(crate) runpath: Vec<Text>,
    pub(crate) glibc: Option<Glibc>,
}

impl Executable {
    /// Reads a file, unless the memo knows this version of it.
    pub(crate) fn of(path: &Path, memo: &mut Memo) -> io::Result<Self> {
        let version = FileVersion::read(path, Links::Follow)?;
        let key = key_of(&("executable", version));
        if let Some(known) = memo.get(key) {
            return Ok(known);
        }
        let is_stable = version.wait_until_stable();
        let executable = if version.is_file() { Self::read(path)? } else { Self::Other };
        if is_stable {
            memo.put(key, &executable);
        }
        Ok(executable)
    }

    pub(crate) fn read(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let mut start = Vec::new();
        (&file).take(FIRST_LINE_BYTES).read_to_end(&mut start)?;
        if let Some(line) = start.strip_prefix(b"#!").and_then(|rest| rest.lines().next()) {
            return Ok(Self::Script(line.fields().map(Text::from).collect()));
        }
        Ok(read_binary(&ReadCache::new(file)).ok().flatten().map_or(Self::Other, Self::Binary))
    }

    /// The binary, if it is one that this machine can load.
    pub(crate) fn native(self) -> Option<Binary> {
        match self {
            Self::Binary(binary) if binary.arch == std::env::consts::ARCH => Some(binary),
            _ => None,
        }
    }
}

fn read_binary(data: &ReadCache<File>) -> object::Result<Option<Binary>> {
    let header = FileHeader64::<Endianness>::parse(data)?;
    let endian = header.endian()?;
    let arch = match header.e_machine(endian) {
        _ if ![elf::ET_EXEC, elf::ET_DYN].contains(&header.e_type(endian)) => return Ok(None),
        elf::EM_X86_64 => "x86_64",
        elf::EM_AARCH64 => "aarch64",
        elf::EM_PPC64 => "powerpc64",
        elf::EM_RISCV => "riscv64",
        elf::EM_S390 => "s390x",
        elf::EM_LOONGARCH => "loongarch64",
        _ => return Ok(None),
    };
    let mut binary = Binary { arch: arch.into(), ..Binary::default() };
    for segment in header.program_headers(endian, data)? {
        if let Some(loader) = segment.interpreter(endian, data)? {
            binary.loader = Some(loader.into());
        }
    }
    let sections = header.sections(endian, data)?;
    let dynamic = sections.dynamic_table(endian, data)?;
    for entry in dynamic.iter() {
        match entry.tag {
            elf::DT_NEEDED => binary.needed.push(dynamic.string(entry)?.into()),
            elf::DT_RPATH => binary.rpath.extend(dynamic.string(entry)?.split_str(":").map(Text::from)),
            elf::DT_RUNPATH => binary.runpath.extend(dynamic.string(entry)?.split_str(":").map(Text::from)),
            _ => {}
        }
    }
    if let Some((mut libraries, strings)) = sections.gnu_verneed(endian, data)? {
        let strings = sections.strings(endian, data, strings)?;
        while let Some((_, mut versions)) = libraries.next()? {
            while let Some(version) = versions.next()? {
                binary.glibc = binary.glibc.max(glibc_named(version.name(endian, strings)?));
            }
        }
    }
    Ok(Some(binary))
}

fn glibc_named(symbol_version: &[u8]) -> Option<Glibc> {
    match str::from_utf8(symbol_version.strip_prefix(b"GLIBC_")?).ok()? {
        "ABI_DT_RELR" => Some(GLIBC_WITH_RELR),
        number => Glibc::parse(number),
    }
}
