fn main() -> std::process::ExitCode {
    gputrace::commands::main()
}
