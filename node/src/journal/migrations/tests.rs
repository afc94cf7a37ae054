use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use rusqlite::types::Value;
use tempfile::TempDir;

use super::*;

const ADD_A_RESULT: &str = "INSERT INTO results (job, task, succeeded, attempt, node, node_id, ended_ms, report, \
                            dissenters) VALUES ('job', 7, 0, 1, 'node', 'id', 1000, '{}', '[]')";
/// A migration that writes several pages.
const FILL_A_TABLE: &str = "CREATE TABLE filler (bytes BLOB); INSERT INTO filler VALUES (zeroblob(30000))";

/// A journal of the first format, with one result that is still only in the write-ahead log.
struct OldJournal {
    db: Connection,
    path: PathBuf,
    _folder: TempDir,
}

impl OldJournal {
    fn new() -> Self {
        let folder =
            tempfile::Builder::new().prefix(OsStr::from_bytes(b"it's not UTF-8 \xff")).tempdir().unwrap();
        let path = folder.path().join("journal.sqlite");
        let db = Connection::open(&path).unwrap();
        prepare(&db, &path, &MIGRATIONS[..1]).unwrap();
        db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").unwrap();
        db.execute_batch(ADD_A_RESULT).unwrap();
        Self { db, path, _folder: folder }
    }

    fn backup(&self) -> PathBuf {
        self.path.with_file_name("journal.format-1.sqlite")
    }

    fn partial_backup(&self) -> PathBuf {
        self.path.with_file_name("journal.format-1.partial")
    }

    fn write_ahead_log(&self) -> Vec<u8> {
        fs::read(self.path.with_extension("sqlite-wal")).unwrap()
    }
}

fn select(db: &Connection, sql: &str) -> Vec<Vec<Value>> {
    let mut statement = db.prepare(sql).unwrap();
    let columns = statement.column_count();
    let rows = statement.query_map([], |row| (0..columns).map(|column| row.get(column)).collect()).unwrap();
    rows.map(Result::unwrap).collect()
}

/// The format, the tables and indices, and the results.
fn contents(db: &Connection) -> Vec<Vec<Value>> {
    [schema(db), select(db, "SELECT * FROM results"), select(db, "SELECT * FROM sqlite_sequence")].concat()
}

fn schema(db: &Connection) -> Vec<Vec<Value>> {
    [select(db, "PRAGMA user_version"), select(db, "SELECT name, sql FROM sqlite_schema ORDER BY name")]
        .concat()
}

fn followed_by<'a>(more: &[&'a str]) -> Vec<&'a str> {
    [MIGRATIONS, more].concat()
}

#[test]
fn a_migrated_journal_keeps_its_rows_and_has_the_schema_of_a_new_one() {
    let old = OldJournal::new();
    let migrated = open(&old.path).unwrap();
    let folder = tempfile::tempdir().unwrap();
    let new = open(&folder.path().join("journal.sqlite")).unwrap();

    assert_eq!(format_of(&migrated).unwrap(), MIGRATIONS.len());
    assert_eq!(schema(&migrated), schema(&new));
    assert_eq!(select(&migrated, "SELECT task, failure FROM results"), [[Value::Integer(7), Value::Null]]);
    assert!(!folder.path().join("journal.format-0.sqlite").exists());
}

#[test]
fn the_first_migration_makes_the_tables_of_the_first_release() {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("journal.sqlite");
    let released =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/released/0.1.0/home/state/journal.sqlite");
    fs::copy(released, &copy).unwrap();
    assert_eq!(schema(&OldJournal::new().db), schema(&Connection::open(copy).unwrap()));
}

#[test]
fn the_backup_has_every_commit_and_the_mode_of_the_journal() {
    let old = OldJournal::new();
    let before = contents(&old.db);
    fs::set_permissions(&old.path, fs::Permissions::from_mode(0o600)).unwrap();
    fs::write(old.partial_backup(), "what a killed node left").unwrap();
    fs::write(old.backup(), "the backup of an upgrade that was undone").unwrap();
    open(&old.path).unwrap();

    assert_eq!(contents(&Connection::open(old.backup()).unwrap()), before);
    assert_eq!(old.backup().metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(!old.partial_backup().exists());
}

#[test]
fn a_journal_in_the_latest_format_is_not_backed_up_again() {
    let old = OldJournal::new();
    open(&old.path).unwrap();
    fs::remove_file(old.backup()).unwrap();
    open(&old.path).unwrap();
    assert!(!old.backup().exists());
    assert!(!backup::path_for(&old.path, MIGRATIONS.len()).exists());
}

#[test]
fn nothing_is_migrated_without_a_backup() {
    let old = OldJournal::new();
    let before = contents(&old.db);
    fs::create_dir(old.backup()).unwrap();
    let error = format!("{:#}", open(&old.path).unwrap_err());

    assert!(error.contains("journal.format-1.sqlite cannot be written"), "{error}");
    assert_eq!(contents(&old.db), before);
    assert!(!old.partial_backup().exists());
}

#[test]
fn a_damaged_journal_is_called_damaged_and_is_not_migrated() {
    const PAGE_BYTES: usize = 4096;
    let OldJournal { db, path, _folder } = OldJournal::new();
    let sql = "SELECT rootpage FROM sqlite_schema WHERE name = 'results'";
    let page_of_results: u32 = db.query_row(sql, [], |row| row.get(0)).unwrap();
    drop(db);
    let whole = fs::read(&path).unwrap();
    let mut with_a_bad_page = whole.clone();
    with_a_bad_page[(page_of_results as usize - 1) * PAGE_BYTES..][..PAGE_BYTES].fill(0xff);
    let truncated = whole[..whole.len() / 2].to_vec();
    let not_a_database = vec![b'x'; PAGE_BYTES];

    for damaged in [with_a_bad_page, truncated, not_a_database] {
        fs::write(&path, &damaged).unwrap();
        let error = damage::explain(open(&path).unwrap_err(), &path).to_string();
        assert!(error.contains("journal.sqlite is damaged"), "{error}");
        assert!(fs::read(&path).unwrap() == damaged);
        assert!(!backup::path_for(&path, 1).exists());
    }
}

#[test]
fn a_migration_that_fails_midway_leaves_the_journal_unchanged() {
    let old = OldJournal::new();
    let before = contents(&old.db);
    let migrations = followed_by(&["DELETE FROM results; DROP TABLE pools; DROP TABLE missing"]);
    let error = format!("{:#}", prepare(&old.db, &old.path, &migrations).unwrap_err());

    assert!(error.contains(&format!("migration {} failed", migrations.len())), "{error}");
    assert!(error.contains("is unchanged"), "{error}");
    assert_eq!(contents(&old.db), before);
    assert_eq!(format_of(&open(&old.path).unwrap()).unwrap(), MIGRATIONS.len());
}

#[test]
fn a_migration_that_runs_out_of_room_leaves_the_journal_unchanged() {
    let old = OldJournal::new();
    let before = contents(&old.db);
    // SQLite raises this limit to the present size, and reports a full disk beyond it.
    old.db.pragma_update(None, "max_page_count", 1).unwrap();
    let error = format!("{:#}", prepare(&old.db, &old.path, &followed_by(&[FILL_A_TABLE])).unwrap_err());

    assert!(error.contains("database or disk is full"), "{error}");
    assert_eq!(contents(&old.db), before);
}

/// A killed node leaves the start of what it would have appended to the write-ahead log.
#[test]
fn a_kill_at_any_point_of_a_migration_leaves_the_old_journal_which_migrates_at_the_next_start() {
    const HALF_A_PAGE: usize = 2048;
    let old = OldJournal::new();
    let before = contents(&old.db);
    let start_of_migration = old.write_ahead_log().len();
    let migrations = followed_by(&[FILL_A_TABLE, "UPDATE results SET task = task + 1"]);
    prepare(&old.db, &old.path, &migrations).unwrap();
    let after = contents(&old.db);
    let log = old.write_ahead_log();
    assert!(log.len() > start_of_migration + 10 * HALF_A_PAGE);

    for length in (start_of_migration..log.len()).step_by(HALF_A_PAGE) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("journal.sqlite");
        fs::copy(&old.path, &path).unwrap();
        fs::write(path.with_extension("sqlite-wal"), &log[..length]).unwrap();
        let db = Connection::open(&path).unwrap();
        assert_eq!(contents(&db), before, "after {length} bytes");
        prepare(&db, &path, &migrations).unwrap();
        assert_eq!(contents(&db), after, "after {length} bytes");
    }
}

#[test]
fn a_newer_journal_is_refused_and_left_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("journal.sqlite");
    prepare(&Connection::open(&path).unwrap(), &path, &followed_by(&[FILL_A_TABLE])).unwrap();
    let before = fs::read(&path).unwrap();
    let error = open(&path).unwrap_err().to_string();

    assert!(error.contains("a newer troc wrote it"), "{error}");
    assert!(fs::read(&path).unwrap() == before);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
}
