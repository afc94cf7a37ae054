//! The binary's help. Cargo builds the binary for the end-to-end tests because this file exists.
#![cfg(test)]

use std::process::Command;

#[test]
fn every_command_explains_itself() {
    let commands = "run submit jobs status wait results logs cancel retry explain node grid peers ledger data cache config";
    for command in commands.split(' ') {
        let output = Command::new(env!("CARGO_BIN_EXE_troc")).args([command, "--help"]).output().unwrap();
        let help = String::from_utf8(output.stdout).unwrap();
        assert!(
            output.status.success() && help.contains(&format!("Usage: troc {command}")),
            "{command}: {help}"
        );
    }
}
