fn main() -> std::process::ExitCode {
    rnicsim::main(&[])
}
