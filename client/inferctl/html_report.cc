#include <algorithm>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "client/inferctl/latency.h"
#include "client/inferctl/load_generator.h"
#include "client/inferctl/report.h"
#include "client/inferctl/text.h"

namespace inferd::client {
namespace {

constexpr std::string_view kHead = R"(<!doctype html>
<html lang="en"><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<style>
:root { color-scheme: light dark; --ink: #1b2129; --soft: #5c6775; --rule: #dde2e8; --page: #fff;
  --card: #f4f6f9; --c0: #1f6fd0; --c1: #12917a; --c2: #d9660f; --c3: #98a3b1; }
@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --soft: #9aa6b5; --rule: #333c48;
  --page: #14181e; --card: #1e242c; --c0: #62a5f5; --c1: #3cc7ad; --c2: #f59a4b; --c3: #66717f; } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--page);
  max-width: 920px; margin: 32px auto; padding: 0 16px; overflow-wrap: anywhere; }
h1 { margin: 0; } h2 { font-size: 17px; margin: 32px 0 4px; } p { margin: 4px 0; }
.soft, th { color: var(--soft); } .scroll { overflow-x: auto; }
.tiles { display: flex; flex-wrap: wrap; gap: 12px; margin: 20px 0 12px; }
.tiles div { flex: 1 0 120px; background: var(--card); border-radius: 8px; padding: 12px 16px; }
.tiles b { display: block; font-size: 26px; }
.warning { border-left: 3px solid var(--c2); background: var(--card); padding: 6px 12px; }
.c0 { color: var(--c0); } .c1 { color: var(--c1); } .c2 { color: var(--c2); }
.c3 { color: var(--c3); } .key span { margin-right: 16px; white-space: nowrap; }
svg { display: block; width: 100%; min-width: 640px; } text { font-size: 12px; fill: var(--soft); }
line { stroke: var(--rule); } circle, rect { fill: currentColor; }
polyline { fill: none; stroke: currentColor; stroke-width: 2; }
.limit { stroke: var(--ink); stroke-dasharray: 5 4; }
table { width: 100%; border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: right; padding: 5px 8px; border-bottom: 1px solid var(--rule);
  white-space: nowrap; }
th { font-weight: 500; } .best { background: var(--card); font-weight: 600; }
</style>
)";

std::string Escape(std::string_view text) {
  return absl::StrReplaceAll(text,
                             {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}});
}

// Maps [0, top] to pixels, where top is the first round tick at or above `highest`.
class Axis {
 public:
  Axis(double highest, double from, double to) : from_(from), to_(to) {
    const double least_step = (highest > 0 ? highest : 1) / 6;
    const double power = std::pow(10, std::floor(std::log10(least_step)));
    for (const double multiple : {10, 5, 2, 1}) {
      if (multiple * power >= least_step) step_ = multiple * power;
    }
    steps_ = std::max(static_cast<int>(std::ceil(highest / step_)), 1);
  }

  double operator()(double value) const { return from_ + ((to_ - from_) * value / step_ / steps_); }

  std::vector<double> Ticks() const {
    std::vector<double> ticks(steps_ + 1);
    for (int i = 0; i <= steps_; ++i) ticks[i] = i * step_;
    return ticks;
  }

 private:
  double from_;
  double to_;
  double step_ = 1;
  int steps_ = 1;
};

std::string Label(double x, double y, std::string_view anchor, std::string_view text) {
  return absl::StrFormat(R"(<text x="%.1f" y="%.1f" text-anchor="%s">%s</text>)", x, y, anchor,
                         Escape(text));
}

std::string Line(double x1, double y1, double x2, double y2, std::string_view style = "") {
  return absl::StrFormat(R"(<line x1="%.1f" y1="%.1f" x2="%.1f" y2="%.1f" class="%s"/>)", x1, y1,
                         x2, y2, style);
}

std::string BottomAxis(const Axis& x, double top, double bottom, std::string_view title) {
  std::string svg;
  for (const double tick : x.Ticks()) {
    absl::StrAppend(&svg, Line(x(tick), top, x(tick), bottom),
                    Label(x(tick), bottom + 18, "middle", absl::StrCat(tick)));
  }
  return svg + Label(x(x.Ticks().back() / 2), bottom + 38, "middle", title);
}

std::string Chart(std::string_view title, const std::vector<std::string_view>& series,
                  double height, std::string_view svg) {
  std::string key;
  for (size_t i = 0; i < series.size(); ++i) {
    absl::StrAppendFormat(&key, R"(<span><b class="c%d">■</b> %s</span>)", i, series[i]);
  }
  return absl::StrFormat(R"(<h2>%s</h2><p class="key soft">%s</p><div class="scroll">)"
                         R"(<svg viewBox="0 0 920 %.0f" role="img" aria-label="%s">%s</svg></div>)"
                         "\n",
                         title, key, height, title, svg);
}

std::string LatencyChart(const Report& report) {
  double fastest = 0;
  double slowest = report.max_p99_ms.value_or(0);
  for (const Level& level : report.levels) {
    fastest = std::max(fastest, level.client.throughput);
    slowest = std::max(slowest, level.client.latency.p99());
  }
  const Axis x(fastest, 64, 890);
  const Axis y(slowest, 320, 20);
  std::string svg = BottomAxis(x, 20, 320, "requests a second");
  for (const double tick : y.Ticks()) {
    absl::StrAppend(&svg, Line(64, y(tick), 890, y(tick)),
                    Label(56, y(tick) + 4, "end", absl::StrCat(tick, " ms")));
  }
  if (report.max_p99_ms) {
    const double limit = y(*report.max_p99_ms);
    absl::StrAppend(&svg, Line(64, limit, 890, limit, "limit"),
                    Label(70, limit - 6, "start", "p99 limit"));
  }
  const std::vector<std::string_view> series = {"p50", "p90", "p99"};
  for (size_t i = 0; i < series.size(); ++i) {
    std::string points;
    std::string dots;
    for (const Level& level : report.levels) {
      const Measurement& m = level.client;
      const double latency = m.latency.ByName().at(std::string(series[i]));
      absl::StrAppendFormat(&points, "%.1f,%.1f ", x(m.throughput), y(latency));
      absl::StrAppendFormat(
          &dots,
          R"(<circle cx="%.1f" cy="%.1f" r="4"><title>%s: %s req/s, %s %s ms</title></circle>)",
          x(m.throughput), y(latency), LoadName(m.load), Figure(m.throughput), series[i],
          Figure(latency));
    }
    absl::StrAppendFormat(&svg, R"(<g class="c%d"><polyline points="%s"/>%s</g>)", i, points, dots);
  }
  const Measurement& best = report.Best().client;
  svg += Label(x(best.throughput) - 8, y(best.latency.p99()) - 8, "end", LoadName(best.load));
  return Chart("Latency against throughput", series, 364, svg);
}

std::string BreakdownChart(const Report& report) {
  const std::vector<std::string_view> series = {"queue", "inputs and outputs", "compute",
                                                "network and the rest"};
  const auto parts = [](const Level& level) {
    const ServerFigures server = level.server.value_or(ServerFigures());
    const double copies = server.input_ms + server.output_ms;
    const double inside = server.queue_ms + copies + server.compute_ms;
    return std::vector{server.queue_ms, copies, server.compute_ms,
                       std::max(level.client.latency.mean - inside, 0.0)};
  };
  double longest = 0;
  for (const Level& level : report.levels) {
    const std::vector<double> times = parts(level);
    longest = std::max(longest, times[0] + times[1] + times[2] + times[3]);
  }
  const Axis x(longest, 130, 890);
  const double bottom = 8 + (26 * static_cast<double>(report.levels.size()));
  std::string svg = BottomAxis(x, 4, bottom, "mean milliseconds a request");
  double top = 10;
  for (const Level& level : report.levels) {
    svg += Label(122, top + 13, "end", LoadName(level.client.load));
    const std::vector<double> times = parts(level);
    double start = 0;
    for (size_t i = 0; i < times.size(); start += times[i++]) {
      absl::StrAppendFormat(&svg,
                            R"(<rect class="c%d" x="%.1f" y="%.0f" width="%.1f" height="18">)"
                            "<title>%s: %s ms</title></rect>",
                            i, x(start), top, x(times[i]) - x(0), series[i], Figure(times[i]));
    }
    top += 26;
  }
  return Chart("Where the time goes", series, bottom + 44, svg);
}

std::string Tiles(const Measurement& best) {
  const auto tile = [](std::string_view figure, std::string_view caption) {
    return absl::StrCat("<div><b>", figure, "</b><span class=\"soft\">", caption, "</span></div>");
  };
  return absl::StrCat("<div class=\"tiles\">", tile(Figure(best.throughput), "requests a second"),
                      tile(Figure(best.latency.p50()) + " ms", "median latency"),
                      tile(Figure(best.latency.p99()) + " ms", "p99 latency"),
                      tile(absl::StrCat(best.errors), absl::StrCat("errors in ", best.requests)),
                      "</div>\n");
}

std::string LevelsHtml(const Report& report) {
  const Table table = LevelTable(report);
  std::string html = "<h2>Levels</h2><div class=\"scroll\"><table>";
  for (size_t row = 0; row < table.size(); ++row) {
    const bool best = row > 0 && &report.levels[row - 1] == &report.Best();
    html += best ? "<tr class=\"best\">" : "<tr>";
    for (const std::string& cell : table[row]) {
      absl::StrAppend(&html, row == 0 ? "<th>" : "<td>", Escape(cell));
    }
    html += "\n";
  }
  return html + "</table></div>\n";
}

}  // namespace

std::string HtmlReport(const Report& report) {
  const Level& best = report.Best();
  std::string loop = "Closed loop";
  if (best.client.load.rate > 0) {
    loop = report.poisson ? "Open loop, Poisson arrivals" : "Open loop, even arrivals";
  }
  std::string html =
      absl::StrCat(kHead, "<title>", Escape(report.model), " - inferctl bench</title>\n<h1>",
                   Escape(report.model), "</h1>\n<p class=\"soft\">",
                   Escape(absl::StrFormat("%s at %s (%s). %s, %.3g s a level.", report.server,
                                          report.url, report.transport, loop, best.client.seconds)),
                   "<br>", Escape(report.inputs), "</p>\n", Tiles(best.client), "<p>",
                   Escape(Verdict(report)), "</p>\n");
  for (const std::string& warning : Warnings(report)) {
    absl::StrAppend(&html, "<p class=\"warning\">", Escape(warning), "</p>\n");
  }
  return absl::StrCat(html, LatencyChart(report), best.server ? BreakdownChart(report) : "",
                      LevelsHtml(report), "</html>\n");
}

}  // namespace inferd::client
