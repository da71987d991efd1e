// A report links to the table that opened it, or else to the page of the sweep that it lies in.
{
  const link = document.getElementById("back");
  const place = link?.dataset.place;
  try {
    const isInPlace = place && decodeURIComponent(location.pathname).endsWith(place);
    const way = new URLSearchParams(location.search).get("table") ?? (isInPlace && "../report.html");
    const table = link && way && new URL(way, location.href);
    // Anyone can write the query, so the link may lead only to the host that serves this page.
    if (table && table.protocol === location.protocol && table.host === location.host) {
      link.href = table;
      link.hidden = false;
    }
  } catch {} // A malformed address leads nowhere.
}
