from functools import cache
from html.parser import HTMLParser

import polyscop as ps

HOSTILE = "</pre></td><script>alert(1)</script> $\\frac$ &amp;"
SOURCE = f"""/* {HOSTILE} */
void shift(int n, double A[n][n]) {{
  for (int i = 1; i < n; i++)
    for (int j = i; j < n - 1; j++) A[i][j] = A[i - 1][j + 1] + A[i][j + 1];
}}
void relax(int T, int n, double *A) {{
  for (int t = 0; t < T; t++)
    for (int i = 1; i < n - 1; i++) A[i] = A[i - 1] + A[i + 1];
}}
void gemm(int n, double A[n][n], double B[n][n], double C[n][n]) {{
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {{
      double s = 0;
      for (int k = 0; k < n; k++) s += A[i][k] * B[k][j];
      C[i][j] = s;
    }}
}}
void $_$(int $_n_$, double *$_x_$) {{
  for (int $_i_$ = $_n_$; $_i_$ >= 2; $_i_$ -= 2)
    if ($_x_$[$_i_$] > 0) $_x_$[$_i_$] = $_x_$[$_i_$ + 2];
}}
void log_value(int);
void noisy(int n) {{
  for (int i = 0; i < n; i++) log_value(i);
}}
void gather(int n, int *at, double *x, double *y) {{
  for (int i = 0; i < n; i++) y[i] = x[at[i]];
}}
void deep(double A[900][900][900][900]) {{
  for (int a = 5; a < 900; a++) for (int b = 0; b < 900; b++)
    for (int c = 0; c < 900; c++) for (int d = 1; d < 900; d++) A[a][b][c][d] = A[a][b][c][d - 1];
}}
"""
BARE_IR = """
define void @"<b>fill"(ptr %A, i64 %n) {
  br label %"<script>"
"<script>":
  %i = phi i64 [0, %0], [%next, %"<script>"]
  %cell = getelementptr inbounds i64, ptr %A, i64 %i
  store i64 %i, ptr %cell
  %next = add nsw i64 %i, 1
  %more = icmp slt i64 %next, %n
  br i1 %more, label %"<script>", label %done
done:
  ret void
}"""


@cache
def program():
    return ps.parse(SOURCE)


def scop(name):
    [found] = program().scops(name)
    return found


class Page(HTMLParser):
    """What a browser would make of some HTML: its tags, its text, and the text of each table row."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.text, self.rows, self._open = [], "", [], []
        self.feed(str(html))
        assert not self._open

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._open += [tag] * (tag not in ("meta", "img"))
        self.rows += [[]] * (tag == "tr")
        if tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        self.text += data * ("style" not in self._open)
        if "td" in self._open or "th" in self._open:
            self.rows[-1][-1] += data

    def all(self, wanted):
        return [attributes for tag, attributes in self.tags if tag == wanted]
