namespace reprise::ops {}
