//! The `rcabench` command.

fn main() -> std::process::ExitCode {
    rcabench::main()
}
