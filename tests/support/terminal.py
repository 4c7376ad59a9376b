"""A stream that shows what a terminal would."""

import io
import re


class Terminal(io.StringIO):
    def isatty(self):
        return True

    def screen(self):
        """Give the lines as they stand after all returns, new lines and moves of the cursor upwards."""
        lines, row, column = [[]], 0, 0
        for token in re.findall(r"\x1b\[A|.|\n", self.getvalue()):
            if token in ("\r", "\n", "\x1b[A"):
                row, column = row + (token == "\n") - (token == "\x1b[A"), column if token == "\x1b[A" else 0
                lines += [[] for _ in range(row + 1 - len(lines))]
            else:
                lines[row] += " " * (column + 1 - len(lines[row]))
                lines[row][column], column = token, column + 1
        return [text for line in lines if (text := "".join(line).rstrip())]
