//! The `exec` family and `posix_spawn`. An exec gives all of a process's GPU memory back, and the
//! new program may never write a log to say so. This runs in vforked children and in signal
//! handlers, so it allocates nothing and takes no lock.

use std::ffi::{c_char, c_int, c_void};

use gputrace_format::{Record, Time};

use super::follow::{self, List};
use super::{call_next, next_functions};
use crate::loader::Next;
use crate::process::Process;

next_functions! {
    EXECVE = c"execve";
    EXECVPE = c"execvpe";
    EXECV = c"execv";
    EXECVP = c"execvp";
    FEXECVE = c"fexecve";
    EXECVEAT = c"execveat";
    SPAWN = c"posix_spawn";
    SPAWNP = c"posix_spawnp";
}

type Text = *const c_char;

fn replacing(exec: impl FnOnce() -> c_int) -> c_int {
    let writer = Process::existing().and_then(Process::existing_writer);
    writer.inspect(|writer| writer.append(Time::now(), &Record::Exec));
    let result = exec();
    writer.inspect(|writer| writer.append(Time::now(), &Record::ExecFailed));
    result
}

fn with_environment(next: &Next, path: Text, arguments: List, environment: List) -> c_int {
    replacing(|| {
        follow::with_ours(environment, &|environment| {
            // SAFETY: the program's own arguments, and a valid environment.
            unsafe {
                call_next!(next, (path => Text, arguments => List, environment => List) -> c_int)
            }
        })
    })
}

/// `explicit` is the same call with an environment as its argument.
fn inheriting(next: &Next, explicit: &Next, path: Text, arguments: List) -> c_int {
    if follow::is_on() {
        return with_environment(explicit, path, arguments, follow::own_environment());
    }
    // SAFETY: the program's own arguments.
    replacing(|| unsafe { call_next!(next, (path => Text, arguments => List) -> c_int) })
}

#[unsafe(no_mangle)]
extern "C" fn execve(path: Text, arguments: List, environment: List) -> c_int {
    with_environment(&EXECVE, path, arguments, environment)
}

#[unsafe(no_mangle)]
extern "C" fn execvpe(file: Text, arguments: List, environment: List) -> c_int {
    with_environment(&EXECVPE, file, arguments, environment)
}

#[unsafe(no_mangle)]
extern "C" fn execv(path: Text, arguments: List) -> c_int {
    inheriting(&EXECV, &EXECVE, path, arguments)
}

#[unsafe(no_mangle)]
extern "C" fn execvp(file: Text, arguments: List) -> c_int {
    inheriting(&EXECVP, &EXECVPE, file, arguments)
}

export_variadic!(execl => list_inheriting);
export_variadic!(execlp => list_searching);
export_variadic!(execle => list_with_environment);

extern "C" fn list_inheriting(path: Text, arguments: List) -> c_int {
    inheriting(&EXECV, &EXECVE, path, arguments)
}

extern "C" fn list_searching(file: Text, arguments: List) -> c_int {
    inheriting(&EXECVP, &EXECVPE, file, arguments)
}

extern "C" fn list_with_environment(path: Text, arguments: List) -> c_int {
    // SAFETY: `execle` takes the environment right after the null that ends the arguments.
    let environment = unsafe { *arguments.add(follow::entries(arguments).count() + 1) };
    with_environment(&EXECVE, path, arguments, environment.cast())
}

#[unsafe(no_mangle)]
extern "C" fn fexecve(file: c_int, arguments: List, environment: List) -> c_int {
    // `fexecve` refuses a null environment, which we must not make valid.
    let exec = |environment| {
        // SAFETY: the program's own arguments, and a valid environment.
        unsafe {
            call_next!(FEXECVE, (file => c_int, arguments => List, environment => List) -> c_int)
        }
    };
    replacing(|| {
        if environment.is_null() {
            exec(environment)
        } else {
            follow::with_ours(environment, &exec)
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn execveat(
    directory: c_int,
    path: Text,
    arguments: List,
    environment: List,
    flags: c_int,
) -> c_int {
    replacing(|| {
        // SAFETY: the program's own arguments, and a valid environment.
        follow::with_ours(environment, &|environment| unsafe {
            match EXECVEAT.is_found() {
                // glibc has a function for it only from 2.34.
                false => libc::syscall(
                    libc::SYS_execveat,
                    directory,
                    path,
                    arguments,
                    environment,
                    flags,
                ) as c_int,
                true => {
                    call_next!(EXECVEAT, (directory => c_int, path => Text, arguments => List, environment => List, flags => c_int) -> c_int)
                }
            }
        })
    })
}

macro_rules! export_spawn {
    ($name:ident => $next:ident) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(pid: *mut c_void, path: Text, actions: *const c_void, options: *const c_void, arguments: List, environment: List) -> c_int {
            // SAFETY: the program's own arguments, and a valid environment.
            follow::with_ours(environment, &|environment| unsafe {
                call_next!($next, (
                    pid => *mut c_void, path => Text, actions => *const c_void,
                    options => *const c_void, arguments => List, environment => List
                ) -> c_int)
            })
        }
    };
}

export_spawn!(posix_spawn => SPAWN);
export_spawn!(posix_spawnp => SPAWNP);
