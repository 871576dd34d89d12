"""Shows frames in a window."""

from typing import Self

from PIL import Image

from ..errors import NotSupportedError

try:
    import tkinter
except ImportError as error:
    raise NotSupportedError("--show needs Python's tkinter; on Debian, install python3-tk") from error

from PIL import ImageTk


class Window:
    """`closed` once the user has closed it, or pressed q or Escape."""

    def __init__(self, title: str) -> None:
        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as error:
            raise NotSupportedError(f"--show needs a screen ({error}); -o writes the frames") from error
        self.closed = False
        self._root.title(title)
        self._root.protocol("WM_DELETE_WINDOW", self._close)
        for key in ("q", "<Escape>"):
            self._root.bind(key, self._close)
        self._label = tkinter.Label(self._root, borderwidth=0)
        self._label.pack()

    def show(self, picture: Image.Image) -> None:
        fitted = picture.copy()
        fitted.thumbnail((self._root.winfo_screenwidth(), self._root.winfo_screenheight()))
        self._photo = ImageTk.PhotoImage(fitted, master=self._root)  # Tk keeps no reference to it
        self._label.configure(image=self._photo)
        self._root.update()

    def wait(self) -> None:
        if not self.closed:
            self._root.mainloop()

    def _close(self, *event: object) -> None:
        self.closed = True
        self._root.quit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._root.destroy()
