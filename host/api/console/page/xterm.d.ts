// What the console uses of xterm.js, which the build takes from Debian. Optional members depend on its version.
export class Terminal {
  constructor(options: object);
  readonly rows: number;
  readonly cols: number;
  open(parent: HTMLElement): void;
  write(text: string, onParsed?: () => void): void;
  resize(columns: number, rows: number): void;
  attachCustomKeyEventHandler(handler: (event: KeyboardEvent) => boolean): void;
  hasSelection(): boolean;
  focus(): void;
  reset(): void;
  dispose(): void;
  on?(event: "data", listener: (text: string) => void): void;
  onData?(listener: (text: string) => void): unknown;
}
