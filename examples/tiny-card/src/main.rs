fn main() -> std::process::ExitCode {
    rnicsim::main(&[&tiny_card::MODEL])
}
