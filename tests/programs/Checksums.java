import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;
import java.util.zip.CRC32;

/** Writes the CRC-32 of each file in a folder to a report. */
public final class Checksums {
    private Checksums() {}

    public static void main(String[] arguments) throws IOException {
        List<String> lines = new ArrayList<>();
        try (Stream<Path> paths = Files.walk(Path.of(arguments[0]))) {
            for (Path path : paths.filter(Files::isRegularFile).sorted().toList()) {
                CRC32 checksum = new CRC32();
                checksum.update(Files.readAllBytes(path));
                lines.add(path + " " + Long.toHexString(checksum.getValue()));
            }
        }
        Files.write(Path.of(arguments[1]), lines);
    }
}
