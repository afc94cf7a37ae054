//! Ordinary programs, as a guest and under limits.

use troc_runner::Trust;

use crate::fixture::*;

async fn check(name: &str, source: &str, script: &str, expected: &str) {
    // An absolute path gives the task another root.
    for path in [name.to_owned(), format!("/troc-test/{name}")] {
        let mut fixture = Fixture::sandboxed(Trust::Guest);
        fixture.terms.memory = Some(256 << 20);
        fixture.terms.disk = Some(64 << 20);
        let task = fixture.prepare(&[&path], &[]).unwrap();
        write(&task.input_path(0).unwrap(), source, 0o600);
        assert_eq!(sh(&task, &script.replace("{}", &path)).await, expected);
    }
}

#[tokio::test]
#[ignore = "needs user namespaces, and python3"]
async fn python_runs_a_pool_of_processes() {
    let source = "import getpass, multiprocessing, os, ssl\n\
                  if __name__ == '__main__':\n    \
                      getpass.getuser(), ssl.create_default_context(), os.openpty()\n    \
                      print(multiprocessing.Pool(2).map(abs, multiprocessing.Manager().list([-1, -2])))";
    check("pool.py", source, "python3 {}", "[1, 2]\n").await;
}

#[tokio::test]
#[ignore = "needs user namespaces, and a JDK"]
async fn java_compiles_and_runs() {
    let source = r#"class Main {
        public static void main(String[] arguments) throws Exception {
            System.out.println(java.io.File.createTempFile("troc", null).exists());
            System.out.println(java.net.InetAddress.getLocalHost().isLoopbackAddress());
        }
    }"#;
    check("Main.java", source, "java {}", "true\ntrue\n").await;
}

#[tokio::test]
#[ignore = "needs user namespaces, and gcc"]
async fn gcc_builds_a_program_whose_threads_use_shared_memory() {
    let source = r#"
        #include <fcntl.h>
        #include <pthread.h>
        #include <stdio.h>
        #include <sys/mman.h>
        #include <unistd.h>
        static void *add(void *sum) { __sync_fetch_and_add((int *)sum, 1); return NULL; }
        int main(void) {
            int file = shm_open("/sum", O_CREAT | O_RDWR, 0600);
            if (file < 0 || ftruncate(file, sizeof(int))) return 1;
            int *sum = mmap(NULL, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
            pthread_t threads[8];
            for (int i = 0; i < 8; i++) if (pthread_create(&threads[i], NULL, add, sum)) return 2;
            for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
            printf("%d\n", *sum);
        }"#;
    check("sum.c", source, "gcc -pthread {} -lrt; ./a.out; ls /dev/shm", "8\nsum\n").await;
}
